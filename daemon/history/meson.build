history = declare_dependency(
  link_with: static_library('history', 'store.c', dependencies: [base, dependency('sqlite3')]),
  dependencies: [base, dependency('sqlite3')])
