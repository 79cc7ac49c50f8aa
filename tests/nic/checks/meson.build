ends = declare_dependency(
  link_with: static_library('ends', 'ends.c', dependencies: emulated_nic),
  dependencies: [emulated_nic, harness])

foreach name, more : {'faults': [], 'gpu': [emulated_gpu, topology], 'machines': topology,
                      'transport': []}
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [ends, more]),
    suite: 'nic', kwargs: tap)
endforeach

# The other suites, on the emulated NIC: a name, the options of `emulated-nic run`, and a command.
on_node = [emulated_nic_program, 'enter', '0', '--']
one_network = ['--set', 'network=0', '--set', 'subnet=0']
two_nics = ['verbs', 'mlx5_0', 'mlx5_1']
runs = [
  ['conformance', [one_network, 'ib-rails'], [on_node, test_conformance, two_nics]],
  ['conformance', [one_network, 'roce-rails'], [on_node, test_conformance, two_nics]],
  ['cables', [one_network, 'roce-rails'], [on_node, test_cables, two_nics]],
  ['rails', ['ib-rails'], test_rails],
  ['rails', ['--interfaces', 'roce-rails'], test_rails],
  ['messages', ['--set', 'shuffle=on', '--interfaces', 'roce'], integration_tests['messages']],
  ['outages', ['ib-rails'], survival_tests['outages']],
  ['outages', ['--interfaces', 'roce-rails'], [survival_tests['outages'], '*spare*']],
]

# EFA is through libfabric's own provider. `scripts/test libfabric2` runs it again on the newer library.
efa_models = ['p4d', 'p5', 'p5en']
one_efa = ['env', 'FERRY_TEST_NEAR=efa_0', 'FERRY_TEST_FAR=efa_0']
foreach model : efa_models
  runs += [['conformance', [model], [on_node, test_conformance, 'libfabric', 'efa_0', 'efa_1']]]
endforeach
# libfabric 1.17 is slow to start, and having no native write, it treats the models nearly alike. So
# with it each program runs on one model, in turn, and the others form the suite `other-models`.
turn = 0
foreach name, program : integration_tests + survival_tests
  if name not in ['cache_model', 'gpu_direct', 'nccl_ways', 'outages', 'small_sends']
    runs += [[name, ['ib'], program]]
    foreach model : efa_models
      is_its_turn = model == efa_models[turn % efa_models.length()]
      runs += [[name, [model], [one_efa, program], is_its_turn ? [] : ['other-models']]]
    endforeach
    turn += 1
  endif
endforeach

run_or_skip = find_program('run-or-skip')
foreach run : runs
  on_efa = run[1][-1].startswith('p')
  test('@0@ on @1@'.format(run[0], run[1][-1]), run_or_skip,
    args: [emulated_nic_program, 'run', run[1], '--', run[2]],
    depends: [ferryd, plugin, ferry_bench],
    suite: ['emulated'] + (on_efa ? ['efa'] : []) + run.get(3, []),
    kwargs: on_efa ? tap_on_efa : tap)
endforeach
