topology = declare_dependency(
  link_with: static_library('topology', 'address.c', 'nic.c', include_directories: root),
  include_directories: root)
