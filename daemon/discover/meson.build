discover = declare_dependency(
  link_with: static_library('discover', 'discover.c', 'hidden_topology.c', 'known_platforms.c',
    'misfits.c',
    'nic_groups.c', dependencies: fabric),
  dependencies: fabric)
