cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

# One cmocka group to a program, reported as TAP so that every case is counted.
tap = {'protocol': 'tap', 'env': {'CMOCKA_MESSAGE_OUTPUT': 'TAP'}, 'timeout': 300}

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
subdir('gpu')
subdir('survival')
subdir('nic/checks')
subdir('rdma')
subdir('fuzz')
