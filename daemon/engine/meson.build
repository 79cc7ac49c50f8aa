engine = declare_dependency(
  link_with: static_library('engine',
    'core/cap.c', 'core/chunk.c', 'core/cmd.c', 'core/coalescer.c', 'core/fault.c', 'core/flow.c',
    'core/job_ctx.c', 'core/lane.c', 'core/quiesce.c', 'core/staging.c',
    'msg/board.c',
    'msg/cts.c', 'msg/deliver.c', 'msg/flush.c', 'msg/grants.c', 'msg/header.c', 'msg/match.c',
    'msg/positions.c', 'msg/receiver.c', 'msg/sender.c', 'msg/stage.c', 'msg/transmit.c',
    'msg/rx_sched.c', 'msg/tx_sched.c',
    'conn_epoch.c', 'doorbell.c', 'engine.c', 'loop.c', 'threads.c',
    dependencies: memory),
  dependencies: memory)
