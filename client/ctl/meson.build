ferryctl = executable('ferryctl',
  'ask.c', 'conns.c', 'describe.c', 'events.c', 'history.c', 'json.c', 'lists.c', 'main.c',
  'output.c', 'ping.c', 'stats.c', 'status.c', 'table.c', 'top.c',
  dependencies: [proto, topology, dependency('json-c'), dependency('ncursesw')],
  install: true)
