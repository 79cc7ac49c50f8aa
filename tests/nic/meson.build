nic_bus = declare_dependency(
  link_with: static_library('nic_bus', 'bus/message.c',
    include_directories: root, gnu_symbol_visibility: 'hidden', pic: true),
  include_directories: root)

subdir('cuda')
subdir('machines')
subdir('verbs')

json_c = dependency('json-c')
nic_fabric = executable('emulated-nic-fabric',
  'fabric/completion.c', 'fabric/dma.c', 'fabric/dmabuf.c', 'fabric/engine.c', 'fabric/files.c',
  'fabric/firmware.c', 'fabric/gpu_copy.c', 'fabric/gpu_import.c', 'fabric/machine.c',
  'fabric/main.c', 'fabric/model.c', 'fabric/objects.c', 'fabric/ports.c', 'fabric/report.c',
  'fabric/requester.c', 'fabric/responder.c', 'fabric/route.c', 'fabric/server.c',
  'fabric/settings.c', 'fabric/srd.c', 'fabric/stray.c', 'fabric/sysfs.c',
  'fabric/transition.c',
  dependencies: [nic_bus, base, memory, inih, json_c, dl],
  link_depends: [emulated_verbs, emulated_efa, emulated_mlx5, cuda_shim])

nic_launch = declare_dependency(
  link_with: static_library('nic_launch', 'launch.c', 'view.c', dependencies: [nic_bus, base]),
  dependencies: [nic_bus, base])
emulated_nic_program = executable('emulated-nic', 'main.c',
  dependencies: nic_launch, link_depends: nic_fabric)

# control.h alone, for a test whose daemons use the NICs.
nic_control = declare_dependency(
  link_with: static_library('nic_control', 'control.c',
    c_args: '-DFABRIC_PROGRAM="@0@"'.format(nic_fabric.full_path()),
    dependencies: [nic_launch, cmocka, json_c], link_depends: nic_fabric),
  dependencies: [nic_launch, cmocka, json_c])
emulated_nic = declare_dependency(link_with: emulated_verbs, dependencies: nic_control)
# In the place of fake_cuda, for a test whose own GPU memory the NICs reach.
emulated_gpu = declare_dependency(link_with: [cuda_shim, fake_driver],
  link_args: ['-Wl,--push-state,--no-as-needed', cuda_shim.full_path(), '-Wl,--pop-state'])
