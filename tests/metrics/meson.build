metrics_under_test = declare_dependency(
  link_with: static_library('metrics_under_test',
    'sample.c', '../../daemon/admin/metrics.c', '../../daemon/server/metrics_http.c',
    dependencies: [base, dependency('libuv'), dependency('libmicrohttpd')]),
  dependencies: [base, topology, dependency('libuv')])

foreach name : ['render', 'http']
  test('metrics-' + name,
    executable('test_' + name, 'test_@0@.c'.format(name),
      dependencies: [metrics_under_test, cmocka]),
    suite: 'metrics', kwargs: tap)
endforeach

executable('print_sample', 'print_sample.c', dependencies: metrics_under_test)
