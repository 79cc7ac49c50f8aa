harness_needs = declare_dependency(
  compile_args: '-DBUILD_ROOT="@0@"'.format(meson.project_build_root()),
  dependencies: [cmocka, proto, plugin_loader, bench_support])
harness = declare_dependency(
  link_with: static_library('harness',
    'harness/check.c', 'harness/child.c', 'harness/ferryd.c', 'harness/harness.c', 'harness/job.c',
    'harness/rank.c', 'harness/stream.c',
    dependencies: harness_needs),
  dependencies: harness_needs)

foreach name : ['abi']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: harness),
    depends: [ferryd, plugin], suite: 'integration', kwargs: tap)
endforeach
