cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

if get_option('b_ndebug') != 'false'
  error('the tests need assertions: set b_ndebug to false, or disable the tests')
endif

# One cmocka group to a program, reported as TAP so that every case is counted.
tap = {'protocol': 'tap', 'env': {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, 'timeout': 300}
# libfabric 1.17 reads a field of each EFA endpoint just after freeing it, and frees what that holds.
tap_on_efa = tap + {'env': tap['env'] + {'MALLOC_PERTURB_': '0'}}

plant_bug = [find_program('python3'), files('plant_bug.py')]

subdir('integration/fake_cuda')
subdir('nic')
subdir('topology')
subdir('settings')
subdir('metrics')
subdir('fabric')
subdir('simulation')
subdir('integration')
subdir('unit')
subdir('ctl')
subdir('manuals')
subdir('bench')
subdir('scale')
subdir('why')
subdir('fleet')
subdir('gpu')
subdir('survival')
subdir('nic/checks')
subdir('rdma')
subdir('fuzz')
