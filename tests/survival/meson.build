survival = declare_dependency(
  link_with: static_library('survival',
    'bystander.c', 'cable.c', 'load.c', 'raw.c', 'strand.c', 'tools.c',
    dependencies: [harness, threads]),
  dependencies: [harness, threads])

# tests/nic runs them on the emulated NIC too.
survival_tests = {}
foreach name : ['bad_callers', 'bad_memory', 'kills', 'operating', 'outages', 'soak']
  program = executable('test_' + name, 'test_' + name + '.c', dependencies: survival)
  survival_tests += {name: program}
  test(name, program, depends: [ferryd, plugin], suite: 'survival', kwargs: tap)
endforeach

test('mappings', executable('test_mappings', 'test_mappings.c', dependencies: [survival, memory]),
  suite: 'survival', kwargs: tap)

foreach name : ['resume']
  executable('bench_' + name, 'bench_' + name + '.c', dependencies: survival)
endforeach
