# Needs only libc, since the plugin links it.
common = declare_dependency(
  link_with: static_library('common', 'duration.c',
    include_directories: root, gnu_symbol_visibility: 'hidden', pic: true),
  include_directories: root)

common_json = declare_dependency(
  link_with: static_library('common-json', 'json.c', dependencies: [proto, dependency('json-c')]),
  include_directories: root,
  dependencies: dependency('json-c'))
