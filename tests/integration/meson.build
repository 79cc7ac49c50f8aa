harness_needs = declare_dependency(
  compile_args: '-DBUILD_ROOT="@0@"'.format(meson.project_build_root()),
  dependencies: [cmocka, nic_control, common, plugin_loader, bench_support])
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
  link_with: static_library('gpu_scene', 'gpu_scene.c', dependencies: scene), dependencies: scene)
gpu_drivers = {'gpu_direct': emulated_gpu, 'gpu_sharing': declare_dependency(link_with: fake_cuda)}
gpu_drivers += {'gpu_staged': gpu_drivers['gpu_sharing'], 'nccl_ways': gpu_drivers['gpu_sharing']}
shared_module('nccl-env-deaf', 'env_plugin.c')

# tests/nic runs them on the emulated NIC too.
integration_tests = {}
foreach name : ['abi', 'aborts', 'attach', 'cache_model', 'gpu_direct', 'gpu_sharing',
                'gpu_staged', 'listeners', 'memory', 'messages', 'nccl_ways', 'small_sends',
                'threads']
  program = executable('test_' + name, 'test_' + name + '.c',
    dependencies: name in gpu_drivers ? [gpu_scene, gpu_drivers[name]] : scene)
  integration_tests += {name: program}
  test(name, program,
    depends: [ferryd, plugin, ferry_bench],
    suite: ['integration'] + (name in ['aborts', 'gpu_staged', 'threads'] ? ['threads'] : []),
    kwargs: tap)
endforeach

# For tests/nic, and for tests/guest, which also runs several of those above on Soft-RoCE.
test_rails = executable('test_rails', 'test_rails.c', dependencies: scene)

one_sided = declare_dependency(
  link_with: static_library('one_sided', 'exchange.c', 'windows.c', dependencies: scene),
  dependencies: [emulated_gpu, gpu_scene])
