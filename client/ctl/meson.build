ctl_libraries = [common_json, dl, topology, dependency('ncursesw')]
ctl = declare_dependency(
  link_with: static_library('ctl',
    'ask.c', 'check_daemon.c', 'check_gpu.c', 'check_jobs.c', 'check_links.c', 'check_nics.c',
    'check_plugin.c', 'check_variables.c', 'conns.c', 'describe.c', 'doctor.c', 'environment.c', 'events.c',
    'cluster.c', 'cluster_blame.c', 'cluster_check.c', 'cluster_reach.c', 'cluster_show.c',
    'cluster_speed.c', 'cluster_survey.c', 'errands.c', 'hosts.c',
    'explain_gdr.c', 'explain_gid.c', 'finding.c', 'gdr.c', 'history.c', 'lists.c',
    'message_json.c', 'node.c', 'output.c', 'ping.c', 'platform.c', 'plugin.c', 'recall.c', 'run.c',
    'snapshot.c', 'stats.c', 'status.c', 'table.c', 'top.c', 'usage.c', 'verdicts.c', 'why.c',
    c_args: [
      '-DLIBDIR="@0@"'.format(get_option('libdir')),
      '-DPREFIXED_LIBDIR="@0@"'.format(get_option('prefix') / get_option('libdir'))],
    dependencies: ctl_libraries),
  dependencies: ctl_libraries)
ferryctl = executable('ferryctl', 'main.c', dependencies: ctl, install: true)

install_man('ferryctl.1')
install_data('ferryctl.bash', rename: 'ferryctl',
  install_dir: get_option('datadir') / 'bash-completion/completions')
# For other clients of the admin protocol.
install_data('../../proto/admin.proto', '../../proto/client.proto', '../../proto/local.proto',
  install_dir: get_option('datadir') / 'ferry/proto')
