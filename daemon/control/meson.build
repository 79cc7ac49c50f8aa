# All that a simulation can drive: no sockets, threads or clock.
control = declare_dependency(
  link_with: static_library('control',
    'local_client.c', 'connection.c', 'devices.c', 'dial_policy.c', 'teardown.c', 'epoch.c', 'events.c',
    'handshake.c', 'identity.c', 'job.c', 'metrics.c', 'node.c', 'offer.c', 'peer.c',
    'placement.c', 'probe.c', 'rails.c', 'regions.c', 'report.c', 'report_jobs.c',
    'report_node.c', 'recovery.c', 'users.c',
    dependencies: [engine, settings, topology]),
  dependencies: [engine, settings, topology])

server_sources = files(
  'foreign_fds.c', 'gpu_direct.c', 'gpu_trial.c', 'metrics_http.c', 'nic_scan.c', 'own_address.c',
  'runtime_dir.c', 'server.c', 'channel.c')
