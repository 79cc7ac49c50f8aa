# Every build compiles the targets, so that they cannot rot. `run` links them, with clang.
fuzz_needs = [control, client_lib, fabric]
fuzz_support = static_library('fuzz_support', 'echo_fabric.c', 'input.c', 'player.c', 'world.c',
  dependencies: fuzz_needs)

foreach name : ['frames', 'packets', 'peers', 'plugin', 'requests', 'rings', 'settings', 'streams']
  source = name == 'settings' ? fuzz_settings : 'fuzz_' + name + '.c'
  executable('fuzz_' + name,
    link_whole: static_library('fuzz_' + name, source, dependencies: fuzz_needs),
    link_with: fuzz_support,
    link_args: '-fsanitize=fuzzer',
    dependencies: fuzz_needs,
    build_by_default: false)
endforeach
