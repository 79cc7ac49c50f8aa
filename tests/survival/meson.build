survival = declare_dependency(
  link_with: static_library('survival',
    'bystander.c', 'cable.c', 'load.c', 'raw.c', 'strand.c', 'tools.c',
    dependencies: [scene, threads]),
  dependencies: [scene, threads])

foreach name : ['false_alarms', 'leaving']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: survival),
    depends: [ferryd, plugin], suite: 'survival', kwargs: tap)
endforeach

# tests/nic runs them on the emulated NIC too.
survival_tests = {}
foreach name : ['bad_callers', 'bad_memory', 'health', 'kills', 'one_sided', 'operating', 'outages',
                'soak']
  program = executable('test_' + name, 'test_' + name + '.c',
    dependencies: name == 'one_sided' ? [one_sided, survival] : survival)
  survival_tests += {name: program}
  test(name, program, depends: [ferryd, plugin],
    suite: name == 'one_sided' ? ['survival', 'threads'] : 'survival', kwargs: tap)
endforeach

test('streams', executable('test_streams', 'test_streams.c', dependencies: survival),
  depends: [ferryd, plugin], suite: 'survival', kwargs: tap)

test('mappings', executable('test_mappings', 'test_mappings.c', dependencies: [survival, memory]),
  suite: 'survival', kwargs: tap)

test('crowding', executable('test_crowding', 'test_crowding.c', '../../daemon/server/offload.c',
    dependencies: [survival, base]),
  depends: [ferryd, plugin], suite: 'survival', kwargs: tap)

executable('bench_groups', 'bench_groups.c', dependencies: [one_sided, survival])
foreach name : ['crowding', 'resume']
  executable('bench_' + name, 'bench_' + name + '.c', dependencies: survival)
endforeach

# For tests/nic/checks/test_missing_fence.py. The linker takes the planted copy, and so leaves the
# library's own out.
executable('ferryd-bad-fencing',
  custom_target(input: '../../daemon/fabric/verbs/link.c', output: 'verbs_fencing.c',
    command: [plant_bug, 'verbs_fencing', '@INPUT@'], capture: true),
  objects: ferryd.extract_all_objects(recursive: false), dependencies: ferryd_needs)
