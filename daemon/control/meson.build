# All that a simulation can drive: no sockets, threads or clock.
control = declare_dependency(
  link_with: static_library('control',
    'control.c', 'dispatch.c',
    dependencies: admin),
  dependencies: admin)
