# nodelete: NCCL may unload the plugin, but its thread and its session go on.
plugin = shared_module('nccl-net-ferry',
  'defaults.c', 'gin.c', 'launch.c', 'placement.c', 'plugin.c', 'process.c', 'profiler.c', 'protocols.c',
  'variables.c', 'versions.c',
  dependencies: [any_image, rma, dl],
  gnu_symbol_visibility: 'hidden',
  link_args: ['-Wl,-z,nodelete', '-Wl,-z,relro,-z,now', '-Wl,--gc-sections',
              '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  link_depends: 'exports.map',
  install: true)
install_man('ferry.7')
