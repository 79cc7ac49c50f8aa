trainer = executable('trainer', 'trainer.c', dependencies: [plugin_loader, dl])

test('verdicts', executable('test_verdicts', 'test_verdicts.c', dependencies: [verdict, cmocka]),
  suite: 'why', kwargs: tap)
