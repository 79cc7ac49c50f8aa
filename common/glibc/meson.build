# What depends on old_glibc runs on glibc 2.28, whichever newer one it was built with.
old_glibc = declare_dependency()
glibc_minor = cc.get_define('__GLIBC_MINOR__', prefix: '#include <features.h>')
if glibc_minor.to_int() >= 34 and get_option('b_sanitize') == 'none'
  stubs = []
  foreach stub : [['libdl.so.2', 'dl'], ['libpthread.so.0', '(pthread|sem)_']]
    stubs += custom_target(stub[0], output: stub[0] + '-stub.so',
      command: [find_program('make-stub'), '@OUTPUT@', stub, cc.cmd_array()])
  endforeach
  first_version = host_machine.cpu_family() == 'x86_64' ? 'GLIBC_2.2.5' : 'GLIBC_2.17'
  shims = static_library('glibc-shims', 'newer.c', 'start.c',
    c_args: '-DFIRST_VERSION="@0@"'.format(first_version),
    gnu_symbol_visibility: 'hidden',
    pic: true)
  old_glibc = declare_dependency(link_with: [stubs, shims])
endif
