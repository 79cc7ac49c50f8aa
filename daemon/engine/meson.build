engine = declare_dependency(
  link_with: static_library('engine',
    'chunk.c', 'conn_epoch.c', 'doorbell.c', 'engine.c', 'flow.c', 'flush.c', 'tx_sched.c', 'grants.c',
    'lane.c', 'job_ctx.c', 'coalescer.c', 'staging.c', 'positions.c', 'receiver.c', 'sender.c',
    'stage.c', 'threads.c', 'transmit.c', 'worker.c',
    dependencies: memory),
  dependencies: memory)
