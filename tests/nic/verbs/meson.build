emulated_verbs = shared_library('ibverbs',
  'command.c', 'cq.c', 'device.c', 'events.c', 'memory.c', 'names.c', 'port.c', 'post.c', 'qp.c',
  'srd_cq.c', 'srd_qp.c', 'unsupported.c',
  soversion: '1', dependencies: [nic_bus, threads, dl], link_depends: 'exports.map',
  link_args: ['-Wl,-Bsymbolic', '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'])

emulated_mlx5 = shared_library('mlx5', 'mlx5.c',
  soversion: '1', include_directories: root, link_with: emulated_verbs, link_depends: 'mlx5.map',
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'mlx5.map')

emulated_efa = shared_library('efa', 'efa.c',
  soversion: '1', include_directories: root, link_with: emulated_verbs, link_depends: 'efa.map',
  link_args: '-Wl,--version-script=' + meson.current_source_dir() / 'efa.map')
