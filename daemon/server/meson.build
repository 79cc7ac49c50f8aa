server_sources = files(
    'channel.c', 'counter_watch.c', 'drains.c', 'foreign_fds.c', 'gauges.c', 'gpu_direct.c',
    'gpu_trial.c', 'health.c', 'listeners.c', 'metrics_http.c', 'nic_scan.c', 'offload.c',
    'recorder.c', 'reload.c', 'reports.c', 'reserve.c', 'runtime_dir.c', 'server.c',
    'stream_port.c', 'supplies.c', 'tls.c', 'turns.c')
