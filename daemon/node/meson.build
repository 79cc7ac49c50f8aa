node = declare_dependency(
  link_with: static_library('node',
    'dial_policy.c', 'events.c', 'identity.c', 'lacks.c', 'local_client.c', 'job_defaults.c',
    'names.c', 'node.c', 'placement.c', 'rails.c',
    'users.c',
    dependencies: [engine, settings, topology]),
  dependencies: [engine, settings, topology])
