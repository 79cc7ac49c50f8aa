subdir('base')
subdir('settings')
subdir('fabric')
subdir('memory')
subdir('engine')
subdir('control')

ferryd = executable('ferryd', 'main.c', server_sources,
  dependencies: [control, fabric, dependency('libuv'), dependency('libmicrohttpd')],
  install: true)
