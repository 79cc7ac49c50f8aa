engine = declare_dependency(
  link_with: static_library('engine',
    'chunk.c', 'circuit.c', 'doorway.c', 'engine.c', 'flow.c', 'flush.c', 'gate.c', 'grants.c',
    'lane.c', 'lodger.c', 'outbox.c', 'pieces.c', 'positions.c', 'receiver.c', 'sender.c',
    'stage.c', 'threads.c', 'transmit.c', 'worker.c',
    dependencies: memory),
  dependencies: memory)
