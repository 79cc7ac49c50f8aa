peer = declare_dependency(
  link_with: static_library('peer',
    'bad_paths.c', 'peer.c',
    dependencies: node),
  dependencies: node)
