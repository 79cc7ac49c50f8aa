plugin_loader = declare_dependency(
  link_with: static_library('plugin-loader', 'plugin.c', include_directories: root),
  include_directories: root,
  dependencies: dl)
