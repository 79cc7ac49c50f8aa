subdir('base')
subdir('settings')
subdir('fabric')
subdir('discover')
subdir('memory')
subdir('engine')
subdir('verdict')
subdir('history')
subdir('node')
subdir('peer')
subdir('job')
subdir('conn')
subdir('why')
subdir('admin')
subdir('control')
subdir('server')

ferryd_needs = [control, discover, history, dependency('gnutls'), dependency('libuv'),
  dependency('libmicrohttpd')]
ferryd = executable('ferryd', 'main.c', server_sources, dependencies: [any_host, ferryd_needs],
  install: true)
executable('ferryd-gauge', 'gauge/main.c', dependencies: [any_host, client_lib, common],
  install: true)
