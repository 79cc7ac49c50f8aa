# A message passes through a dozen small files. Inlining across them makes a send 6% cheaper.
inline_across_files = ['-flto', '-ffat-lto-objects']
if not cc.has_multi_arguments(inline_across_files)
  inline_across_files = []
endif

engine = declare_dependency(
  link_with: static_library('engine',
    'core/cap.c', 'core/chunk.c', 'core/cmd.c', 'core/coalescer.c', 'core/fault.c', 'core/flow.c',
    'core/job_ctx.c', 'core/lane.c', 'core/quiesce.c', 'core/staging.c',
    'msg/board.c',
    'msg/cts.c', 'msg/deliver.c', 'msg/flush.c', 'msg/grants.c', 'msg/header.c', 'msg/match.c',
    'msg/positions.c', 'msg/receiver.c', 'msg/sender.c', 'msg/stage.c', 'msg/transmit.c',
    'msg/rx_sched.c', 'msg/tx_sched.c',
    'conn_epoch.c', 'doorbell.c', 'engine.c', 'loop.c', 'threads.c',
    c_args: inline_across_files, dependencies: memory),
  dependencies: memory)
