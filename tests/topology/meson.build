fake_sysfs = declare_dependency(
  link_with: static_library('fake_sysfs', 'fake_sysfs.c', dependencies: [topology, cmocka]),
  dependencies: [topology, cmocka])

foreach name : ['address', 'gid', 'route', 'selection']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: fake_sysfs),
    suite: 'topology', kwargs: tap)
endforeach
