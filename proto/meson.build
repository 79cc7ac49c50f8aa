protobuf_c = dependency('libprotobuf-c')
protoc = find_program('protoc-c')

proto_sources = []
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
