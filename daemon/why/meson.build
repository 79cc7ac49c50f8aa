why = declare_dependency(
  link_with: static_library('why',
    'kin.c', 'stall.c', 'tell.c', 'view.c', 'waiting.c', 'walk.c',
    dependencies: [conn, verdict]),
  dependencies: [conn, verdict])
