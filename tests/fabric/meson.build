test('conformance',
  executable('test_conformance', 'test_conformance.c', 'rig.c', dependencies: [fabric, cmocka]),
  suite: 'fabric', kwargs: tap)
