plugin_loader = declare_dependency(
  link_with: static_library('plugin-loader', 'plugin.c', include_directories: root),
  include_directories: root,
  dependencies: dl)

# What ferry-bench shares with the benchmarks under tests/.
bench_libraries = [common_json, threads]
bench_support = declare_dependency(
  link_with: static_library('bench-support',
    'cpu_time.c', 'histogram.c', 'parse.c', 'pattern.c', 'watchdog.c',
    include_directories: root, dependencies: bench_libraries),
  include_directories: root,
  dependencies: bench_libraries)

ferry_bench = executable('ferry-bench',
  'channel.c', 'flow.c', 'main.c', 'measure.c', 'options.c', 'puts.c', 'report.c', 'session.c',
  c_args: '-DFERRY_LIBDIR="@0@"'.format(get_option('prefix') / get_option('libdir')),
  dependencies: [any_image, bench_support, plugin_loader],
  install: true)
install_man('ferry-bench.1')
