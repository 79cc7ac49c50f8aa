verdict = declare_dependency(
  link_with: static_library('verdict',
    'calls.c', 'gone.c', 'inquiry.c', 'links.c', 'pace.c', 'starving.c', 'stuck.c', 'verdict.c',
    dependencies: [base, math]),
  dependencies: [base, math])
