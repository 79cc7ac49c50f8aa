# Daemons and jobs on emulated NICs. Each case starts a fabric of its own.
traffic = declare_dependency(
  link_with: static_library('traffic', 'traffic.c', '../integration/gpu_scene.c', dependencies: scene),
  dependencies: [dl, emulated_gpu, scene, survival])

foreach name : ['efa', 'failover', 'gpu_trial', 'platforms', 'queue_pairs']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [traffic, dl]),
    depends: [ferryd, plugin], suite: name == 'efa' ? ['rdma', 'efa'] : 'rdma',
    kwargs: name in ['efa', 'platforms'] ? tap_on_efa : tap)
endforeach

test('one_sided_direct',
  executable('test_one_sided_direct', 'test_one_sided_direct.c', dependencies: [one_sided, traffic]),
  depends: [ferryd, plugin], suite: ['rdma', 'efa'], kwargs: tap_on_efa)
