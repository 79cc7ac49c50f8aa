base = declare_dependency(
  link_with: static_library('base',
    'alloc.c', 'cache.c', 'log.c', 'mailbox.c', 'map.c', 'posix.c', 'scratch.c',
    include_directories: root, dependencies: [common, systemd, threads]),
  include_directories: root,
  dependencies: [common, systemd, threads])
