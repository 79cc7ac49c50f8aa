survival = declare_dependency(
  link_with: static_library('survival',
    'bystander.c', 'cable.c', 'load.c', 'raw.c', 'strand.c', 'tools.c',
    dependencies: [harness, threads]),
  dependencies: [harness, threads])

foreach name : ['bad_callers', 'bad_memory', 'kills', 'operating', 'outages', 'soak']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: survival),
    depends: [ferryd, plugin], suite: 'survival', kwargs: tap)
endforeach
