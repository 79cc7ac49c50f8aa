rma = declare_dependency(
  link_with: static_library('rma',
    'core.c', 'group.c', 'incoming.c', 'links.c', 'operations.c', 'outgoing.c', 'signal_memory.c',
    'signals.c', 'words.c',
    c_args: ['-ffunction-sections', '-fdata-sections'],
    dependencies: [client_lib, protobuf_c.partial_dependency(compile_args: true)],
    gnu_symbol_visibility: 'hidden',
    pic: true),
  dependencies: client_lib)
