unit_dir = 'lib/systemd/system'
configure_file(input: 'ferryd.service.in', output: 'ferryd.service',
  configuration: {'bindir': get_option('prefix') / get_option('bindir')},
  install_dir: unit_dir)
install_data('ferryd.socket', 'ferryd-admin.socket', install_dir: unit_dir)
install_data('ferry.sysusers', rename: 'ferry.conf', install_dir: 'lib/sysusers.d')
