# Without libprotobuf-c itself, which the plugin links statically and the programs dynamically.
common_code = declare_dependency(
  link_with: static_library('common',
    proto_sources, 'cuda.c', 'duration.c', 'encoding.c', 'error.c', 'frame.c', 'hca_list.c',
    'text.c', 'thread.c',
    c_args: ['-ffunction-sections', '-fdata-sections'],
    include_directories: root,
    dependencies: protobuf_c.partial_dependency(compile_args: true),
    gnu_symbol_visibility: 'hidden',
    pic: true),
  sources: proto_headers,
  include_directories: root)
common = declare_dependency(dependencies: [common_code, protobuf_c, dl])

common_json = declare_dependency(
  link_with: static_library('common-json', 'json.c', dependencies: [common, dependency('json-c')]),
  dependencies: [common, dependency('json-c')])

subdir('topology')
