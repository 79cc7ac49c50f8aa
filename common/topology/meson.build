topology = declare_dependency(
  link_with: static_library('topology',
    'address.c', 'cores.c', 'counters.c', 'gid.c', 'nic.c', 'nvswitch.c', 'pci.c', 'pci_path.c',
    'pci_tree.c', 'reach.c', 'read_net.c', 'read_rdma.c', 'selection.c', 'sysfs.c', 'topo_file.c',
    'topology.c',
    dependencies: [common, dependency('expat')]),
  dependencies: [common, dependency('expat')])
