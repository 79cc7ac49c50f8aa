subdir('lib')
subdir('nccl')
subdir('ctl')
subdir('bench')
