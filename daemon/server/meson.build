server_sources = files(
    'channel.c', 'foreign_fds.c', 'gpu_direct.c', 'gpu_trial.c', 'metrics_http.c', 'nic_scan.c',
    'own_address.c', 'runtime_dir.c', 'server.c')
