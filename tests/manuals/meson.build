executable('print-tables', 'print_tables.c', dependencies: [ctl, settings])
