conn = declare_dependency(
  link_with: static_library('conn',
    'connection.c', 'deadline.c', 'ends.c', 'epoch.c', 'inbound.c', 'legacy.c', 'listener.c',
    'linger.c', 'machine.c', 'offer.c', 'outbound.c', 'probe.c', 'recovery.c', 'teardown.c',
    'waits.c',
    dependencies: [job, peer]),
  dependencies: [job, peer])
