# The linker gives the daemon's code the stand-ins of process.c and stand_ins.c for these.
replaced = []
foreach function : [
  'aligned_alloc', 'calloc', 'close', 'epoll_create1', 'epoll_ctl', 'eventfd', 'eventfd_read',
  'eventfd_write', 'free', 'madvise', 'malloc', 'mmap64', 'munmap', 'reallocarray',
  'copier_submit', 'gpu_enter', 'gpu_mapping_close', 'gpu_mapping_open', 'gpu_open', 'gpu_pin',
  'gpu_unpin', 'guarded_read', 'guarded_write', 'identity_read', 'log_write',
]
  replaced += '-Wl,--wrap=' + function
endforeach

simulation = declare_dependency(
  link_whole: static_library('simulation',
    'daemon.c', 'machine.c', 'network.c', 'process.c', 'rank.c', 'scenario.c', 'script.c',
    'side.c', 'stand_ins.c', 'stream.c', 'transit.c', 'wire.c', 'world.c',
    '../../client/lib/queue.c', '../../daemon/fabric/ledger.c',
    dependencies: control),
  link_args: replaced,
  dependencies: control)

ferry_sim = executable('ferry-sim', 'main.c', dependencies: simulation)
