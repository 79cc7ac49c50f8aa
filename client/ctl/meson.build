ctl_libraries = [common_json, dl, topology, dependency('ncursesw')]
ctl = declare_dependency(
  link_with: static_library('ctl',
    'ask.c', 'assignments.c', 'check_daemon.c', 'check_gpu.c', 'check_jobs.c', 'check_links.c',
    'check_nics.c', 'check_one_sided.c',
    'check_plugin.c', 'check_variables.c', 'cluster.c', 'cluster_blame.c',
    'cluster_check.c', 'cluster_reach.c', 'cluster_show.c', 'cluster_speed.c', 'cluster_survey.c',
    'config.c', 'conns.c', 'describe.c', 'doctor.c', 'drain.c', 'environment.c', 'equivalents.c',
    'errands.c', 'events.c', 'explain_gdr.c', 'explain_gid.c', 'finding.c', 'gdr.c', 'history.c',
    'hosts.c', 'lists.c', 'message_json.c', 'migrate.c', 'node.c', 'output.c', 'ping.c',
    'platform.c', 'plugin.c', 'recall.c', 'run.c', 'snapshot.c', 'stats.c', 'status.c', 'table.c',
    'top.c', 'totals.c', 'usage.c', 'verdicts.c', 'why.c',
    c_args: [
      '-DLIBDIR="@0@"'.format(get_option('libdir')),
      '-DPREFIXED_LIBDIR="@0@"'.format(get_option('prefix') / get_option('libdir'))],
    dependencies: ctl_libraries),
  dependencies: ctl_libraries)
ferryctl = executable('ferryctl', 'main.c', dependencies: [any_image, ctl], install: true)

install_man('ferryctl.1')
install_data('ferryctl.bash', rename: 'ferryctl',
  install_dir: get_option('datadir') / 'bash-completion/completions')
# For other clients of the admin protocol.
install_data('../../proto/admin.proto', '../../proto/client.proto', '../../proto/local.proto',
  install_dir: get_option('datadir') / 'ferry/proto')
