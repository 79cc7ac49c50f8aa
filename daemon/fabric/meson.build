# libfabric is loaded at run time; ofi/library.h says why.
libfabric_headers = dependency('libfabric', version: '>= 1.17').partial_dependency(
  compile_args: true, includes: true)

fabric = declare_dependency(
  link_with: static_library('fabric',
    'backlog.c', 'discover.c', 'explain.c',
    'ofi/completion.c', 'ofi/domain.c', 'ofi/endpoint.c', 'ofi/fabric.c', 'ofi/library.c',
    'ofi/link.c', 'ofi/memory.c', 'ofi/operation.c', 'ofi/peer.c', 'ofi/port.c', 'ofi/post.c',
    'ofi/queue.c', 'ofi/tcp.c',
    dependencies: [base, topology, libfabric_headers, dl]),
  dependencies: [base, topology, dl])
