# The fake, under the name by which the shim links its driver. A fabric can put another there.
fake_driver = shared_library('cuda-driver', 'fake_extras.c',
  objects: fake_cuda.extract_all_objects(recursive: false), include_directories: root,
  dependencies: [threads, dl])

# It names no symbol of the driver's, so the linker must be told to keep it.
cuda_shim = shared_library('cuda', 'export.c', 'imports.c', 'lookup.c',
  soversion: '1', dependencies: [nic_bus, threads, dl], link_with: fake_driver,
  link_args: ['-Wl,--no-as-needed', fake_driver.full_path(), '-Wl,-Bsymbolic'])
