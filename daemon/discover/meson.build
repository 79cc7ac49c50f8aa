discover = declare_dependency(
  link_with: static_library('discover', 'discover.c', dependencies: fabric),
  dependencies: fabric)
