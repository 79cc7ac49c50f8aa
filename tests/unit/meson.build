foreach name : ['containers', 'duration', 'frame', 'staging_pool', 'positions', 'rules', 'wakeups']
  test(name,
    executable('test_' + name, 'test_' + name + '.c',
      name == 'rules' ? '../../client/nccl/protocols.c' : [],
      dependencies: [harness, client_lib, common, control]),
    suite: name == 'wakeups' ? ['unit', 'threads'] : 'unit', kwargs: tap)
endforeach
