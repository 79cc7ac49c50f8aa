rig = declare_dependency(
  link_with: static_library('rig', 'port.c', 'rig.c', dependencies: [discover, cmocka]),
  dependencies: [discover, cmocka])

# Here on TCP; tests/guest runs these two on Soft-RoCE, and tests/nic on the emulated NIC.
test_conformance = executable('test_conformance', 'test_conformance.c', dependencies: rig)
test('conformance', test_conformance, suite: 'fabric', kwargs: tap)
foreach variant : ['ipv6', 'legacy']
  test('conformance_' + variant, test_conformance, args: variant, suite: 'fabric', kwargs: tap)
endforeach
test('tcp', executable('test_tcp', 'test_tcp.c', dependencies: rig), suite: 'fabric', kwargs: tap)
test_cables = executable('test_cables', 'test_cables.c', dependencies: [rig, nic_control])

node = declare_dependency(
  link_with: static_library('node', 'node.c', dependencies: [discover, fake_sysfs]),
  dependencies: [discover, fake_sysfs])

foreach name : ['discovery', 'verbs', 'verbs_ports']
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [emulated_nic, node]),
    suite: 'fabric', kwargs: tap)
endforeach
