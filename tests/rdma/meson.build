# Daemons and jobs on emulated NICs. Each case starts a fabric of its own.
traffic = declare_dependency(
  link_with: static_library('traffic', 'traffic.c', '../integration/gpu_scene.c', dependencies: scene),
  dependencies: [emulated_gpu, scene, survival])

foreach name : ['failover', 'gpu_trial', 'queue_pairs']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: traffic),
    depends: [ferryd, plugin], suite: 'rdma', kwargs: tap)
endforeach
