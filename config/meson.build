# An operator's edits must outlive the next `meson install`.
meson.add_install_script('sh', '-c', 'test -e "$DESTDIR$1" || install -D -m 644 "$0" "$DESTDIR$1"',
  files('ferryd.conf'), settings_dir / 'ferryd.conf')

places = {'bindir': get_option('prefix') / get_option('bindir'),
          'libdir': get_option('prefix') / get_option('libdir')}
configure_file(input: 'cdi/ferry.yaml.in', output: 'ferry.yaml', configuration: places,
  install_dir: get_option('sysconfdir') / 'cdi')

# Not in /etc/enroot, where they would move every container to Ferry without being asked.
configure_file(input: 'enroot/ferry.fstab.in', output: 'ferry.fstab', configuration: places,
  install_dir: get_option('datadir') / 'ferry/enroot')
install_data('enroot/ferry.env', install_dir: get_option('datadir') / 'ferry/enroot')
configure_file(input: 'slurm/health-check.in', output: 'health-check', configuration: places,
  install_dir: get_option('datadir') / 'ferry/slurm', install_mode: 'rwxr-xr-x')

# For images that insist on one of these names. No loader searches this directory by itself.
foreach name : ['libnccl-net.so', 'libnccl-net-ofi.so', 'libnccl-net-aws-ofi.so', 'librccl-net.so',
                'librccl-net-ferry.so']
  install_symlink(name, pointing_to: '../../libnccl-net-ferry.so',
    install_dir: get_option('libdir') / 'ferry/compat')
endforeach

# RCCL's name for NCCL_NET_PLUGIN=ferry.
install_symlink('librccl-net-ferry.so', pointing_to: 'libnccl-net-ferry.so',
  install_dir: get_option('libdir'))

install_data('monitoring/alerts.yml', 'monitoring/dashboard.json',
  install_dir: get_option('datadir') / 'ferry/monitoring')
install_data('ferryd.bash', rename: 'ferryd',
  install_dir: get_option('datadir') / 'bash-completion/completions')
install_man('ferryd.8', 'ferryd.conf.5')
