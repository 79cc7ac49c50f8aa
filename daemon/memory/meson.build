memory = declare_dependency(
  link_with: static_library('memory',
    'copier.c', 'gpu.c', 'gpu_import.c', 'guard.c', 'map_files.c', 'map_helper.c', 'map_hints.c',
    'maps.c', 'privilege.c',
    'region.c', 'sealed.c', 'small_copy.c',
    dependencies: base),
  dependencies: base)
