harness_needs = declare_dependency(
  compile_args: '-DBUILD_ROOT="@0@"'.format(meson.project_build_root()),
  dependencies: [cmocka, proto, plugin_loader, bench_support])
harness = declare_dependency(
  link_with: static_library('harness',
    'harness/check.c', 'harness/child.c', 'harness/ferryd.c', 'harness/harness.c', 'harness/job.c',
    'harness/rank.c', 'harness/stream.c',
    dependencies: harness_needs),
  dependencies: harness_needs)

scene = declare_dependency(
  link_with: static_library('scene', 'scene.c', dependencies: harness), dependencies: harness)

subdir('broken')

foreach name : ['abi', 'aborts', 'attach', 'memory', 'messages', 'threads']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: scene),
    depends: [ferryd, plugin, ferry_bench, broken_libraries],
    suite: name == 'threads' ? ['integration', 'threads'] : 'integration', kwargs: tap)
endforeach
