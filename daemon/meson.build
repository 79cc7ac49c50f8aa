subdir('base')
subdir('settings')
subdir('fabric')
subdir('discover')
subdir('memory')
subdir('engine')
subdir('node')
subdir('peer')
subdir('job')
subdir('conn')
subdir('admin')
subdir('control')
subdir('server')

ferryd = executable('ferryd', 'main.c', server_sources,
  dependencies: [control, discover, dependency('libuv'), dependency('libmicrohttpd')],
  install: true)
