all_to_all = executable('all-to-all', 'all_to_all.c', dependencies: plugin_loader)

test('eight-nodes', find_program('run'), args: '8', suite: 'scale', timeout: 120,
  env: {'FERRY_BUILD': meson.project_build_root()}, depends: [all_to_all, ferryd, plugin])
