shared_module('faulty-plugin', 'faulty_plugin.c', include_directories: root)

test('histogram',
  executable('test-histogram', 'test_histogram.c', dependencies: [bench_support, cmocka]),
  suite: 'bench', kwargs: tap)

executable('allreduce-timer', 'allreduce_timer.c', 'gpu_libraries.c',
  dependencies: [bench_support, dl])

executable('engine-bench', 'engine_bench.c', 'free_fabric.c', dependencies: [engine, client_lib])
