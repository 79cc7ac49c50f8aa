base = declare_dependency(
  link_with: static_library('base',
    'alloc.c', 'cache.c', 'log.c', 'mailbox.c', 'map.c', 'reason.c',
    include_directories: root, dependencies: [proto, systemd, threads]),
  include_directories: root,
  dependencies: [proto, systemd, threads])
