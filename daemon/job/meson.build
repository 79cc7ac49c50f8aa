job = declare_dependency(
  link_with: static_library('job',
    'devices.c', 'heartbeat.c', 'job.c', 'record.c', 'regions.c', 'share.c', 'step.c',
    'variables.c', 'welcome.c',
    dependencies: node),
  dependencies: node)
