topology = declare_dependency(
  link_with: static_library('topology',
    'address.c', 'cores.c', 'gid.c', 'nic.c', 'pci.c', 'pci_path.c', 'pci_tree.c', 'read_net.c', 'read_rdma.c',
    'selection.c', 'sysfs.c', 'topology.c',
    include_directories: root),
  include_directories: root)
