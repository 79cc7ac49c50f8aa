job = declare_dependency(
  link_with: static_library('job',
    'devices.c', 'heartbeat.c', 'job.c', 'record.c', 'regions.c', 'step.c', 'welcome.c',
    dependencies: node),
  dependencies: node)
