client_lib = declare_dependency(
  link_with: static_library('client',
    'attach.c', 'cache.c', 'client.c', 'conversation.c', 'copies.c', 'devices.c', 'ends.c',
    'gpu_export.c', 'lifetime.c', 'listening.c', 'memfd.c', 'monitor.c', 'progress.c', 'queue.c',
    'regions.c', 'requests.c', 'session.c',
    c_args: ['-ffunction-sections', '-fdata-sections'],
    dependencies: [common_code, protobuf_c.partial_dependency(compile_args: true)],
    gnu_symbol_visibility: 'hidden',
    pic: true),
  dependencies: [common_code, threads])
