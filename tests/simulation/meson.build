# The linker gives the product's code the stand-ins of process.c, rank.c and stand_ins.c for these.
# It can replace only calls that are left between objects, so nothing is inlined across them here.
replaced = ['-fno-lto']
foreach function : [
  'aligned_alloc', 'calloc', 'close', 'epoll_create1', 'epoll_ctl', 'eventfd', 'eventfd_read',
  'eventfd_write', 'free', 'madvise', 'malloc', 'mmap64', 'munmap', 'reallocarray',
  'copier_submit', 'flow_grant_length', 'gpu_enter', 'gpu_mapping_close', 'gpu_mapping_open',
  'gpu_open', 'gpu_pin', 'gpu_unpin', 'guarded_read', 'guarded_write', 'identity_read', 'log_write',
  'memfd_discard', 'memfd_ensure', 'memfd_fill', 'memfd_map', 'memfd_unmap', 'region_import',
]
  replaced += '-Wl,--wrap=' + function
endforeach

simulation = declare_dependency(
  link_whole: static_library('simulation',
    'daemon.c', 'faults.c', 'group.c', 'machine.c', 'network.c', 'process.c', 'rank.c', 'scenario.c',
    'script.c', 'side.c', 'stand_ins.c', 'stream.c', 'transit.c', 'channel.c', 'world.c',
    '../../daemon/fabric/ledger.c',
    dependencies: [control, rma]),
  link_args: replaced,
  dependencies: [control, rma])

ferry_sim = executable('ferry-sim', 'main.c', dependencies: simulation)
test('data path', ferry_sim, args: ['--seeds', '1000', '--no-faults'],
  suite: 'simulation', timeout: 300)
test('faults', ferry_sim, args: ['--seeds', '4000'], suite: 'simulation', timeout: 300)
test('one-sided', ferry_sim, args: ['--seeds', '400', '--one-sided'],
  suite: 'simulation', timeout: 300)

foreach name : ['jobs', 'outages', 'rails', 'set_up', 'sharing', 'staging']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [simulation, cmocka]),
    suite: 'simulation', kwargs: tap)
endforeach

# For test_ferry_sim.py. The linker takes the planted copy, and so leaves the library's own out.
foreach bug, source : {
    'fencing': 'daemon/engine/core/lane.c', 'acknowledgement': 'daemon/engine/msg/cts.c',
    'double_signal': 'client/rma/words.c', 'early_signal': 'client/rma/incoming.c',
    'replayed_signal': 'daemon/engine/msg/receiver.c'}
  planted = custom_target(input: '../..' / source, output: bug + '.c',
    command: [plant_bug, bug, '@INPUT@'], capture: true)
  executable('ferry-sim-bad-' + bug, 'main.c', planted, dependencies: simulation)
endforeach
