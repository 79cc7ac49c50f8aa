harness_needs = declare_dependency(
  compile_args: '-DBUILD_ROOT="@0@"'.format(meson.project_build_root()),
  dependencies: [cmocka, nic_control, proto, plugin_loader, bench_support])
harness = declare_dependency(
  link_with: static_library('harness',
    'harness/check.c', 'harness/child.c', 'harness/ferryd.c', 'harness/harness.c', 'harness/job.c',
    'harness/rank.c', 'harness/stream.c',
    dependencies: harness_needs),
  dependencies: harness_needs)

scene = declare_dependency(
  link_with: static_library('scene', 'scene.c', dependencies: harness), dependencies: harness)

subdir('broken')

gpu_scene = declare_dependency(
  link_with: [static_library('gpu_scene', 'gpu_scene.c', dependencies: scene), fake_cuda],
  dependencies: scene)

foreach name : ['abi', 'aborts', 'attach', 'gpu_sharing', 'gpu_staged', 'memory', 'messages',
                'threads']
  test(name,
    executable('test_' + name, 'test_' + name + '.c',
      dependencies: name.startswith('gpu') ? gpu_scene : scene),
    depends: [ferryd, plugin, ferry_bench],
    suite: ['integration'] + (name in ['aborts', 'gpu_staged', 'threads'] ? ['threads'] : []),
    kwargs: tap)
endforeach

# For tests/guest, which also runs several of those above on Soft-RoCE.
executable('test_rails', 'test_rails.c', dependencies: scene)
