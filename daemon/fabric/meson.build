# libfabric is loaded at run time; ofi/library.h says why.
libfabric_headers = dependency('libfabric', version: '>= 1.11').partial_dependency(
  compile_args: true, includes: true)
ibverbs = dependency('libibverbs')

fabric = declare_dependency(
  link_with: static_library('fabric',
    'backlog.c', 'explain.c', 'ledger.c', 'ofi/completion.c', 'ofi/efa.c', 'ofi/endpoint.c',
    'ofi/fabric.c', 'ofi/failure.c', 'ofi/legacy.c',
    'ofi/library.c', 'ofi/link.c', 'ofi/memory.c',
    'ofi/operation.c', 'ofi/peer.c', 'ofi/ep.c', 'ofi/post.c', 'ofi/queue.c', 'ofi/rxm.c',
    'ofi/tcp.c', 'ofi/watch.c',
    'tcp/fabric.c', 'tcp/handshake.c', 'tcp/join.c', 'tcp/legacy.c', 'tcp/link.c', 'tcp/output.c',
    'tcp/parse.c', 'tcp/queue.c', 'tcp/receive.c', 'tcp/stream.c', 'tcp/transmit.c',
    'verbs/address.c', 'verbs/commands.c', 'verbs/completion.c', 'verbs/context.c',
    'verbs/device.c', 'verbs/endpoint.c', 'verbs/link.c', 'verbs/memory.c', 'verbs/optional.c',
    'verbs/path.c', 'verbs/port.c', 'verbs/post.c', 'verbs/push.c', 'verbs/qp.c', 'verbs/queue.c',
    dependencies: [base, topology, libfabric_headers, ibverbs, dl]),
  dependencies: [base, topology, ibverbs, dl])
