admin = declare_dependency(
  link_with: static_library('admin',
    'drain.c', 'errand.c', 'metrics.c', 'order.c', 'ping.c', 'query.c', 'report.c', 'report_jobs.c',
    'report_node.c',
    dependencies: why),
  dependencies: why)
