protobuf_c = dependency('libprotobuf-c')
protoc = find_program('protoc-c')

proto_sources = files('cuda.c', 'frame.c', 'text.c')
proto_headers = []
proto_files = ['admin', 'client', 'local', 'peer']
foreach name : proto_files
  generated = custom_target(name + '-proto',
    input: name + '.proto',
    output: [name + '.pb-c.c', name + '.pb-c.h'],
    command: [protoc, '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@', '@INPUT@'])
  proto_sources += generated
  proto_headers += generated[1]
endforeach

# Without libprotobuf-c itself, which the plugin links statically and the programs dynamically.
proto_code = declare_dependency(
  link_with: static_library('proto', proto_sources,
    c_args: ['-ffunction-sections', '-fdata-sections'],
    include_directories: root,
    dependencies: protobuf_c.partial_dependency(compile_args: true),
    gnu_symbol_visibility: 'hidden',
    pic: true),
  sources: proto_headers,
  include_directories: root)
proto = declare_dependency(dependencies: [proto_code, protobuf_c, dl])
