# A test links it, and the plugin then finds it by its name.
fake_cuda = shared_library('cuda', 'copies.c', 'driver.c', 'memory.c',
  soversion: '1', include_directories: root, dependencies: threads)
