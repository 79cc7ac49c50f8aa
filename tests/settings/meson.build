test('settings', executable('test_settings', 'test_settings.c', dependencies: [settings, cmocka]),
  suite: 'settings', kwargs: tap)

# Compiled in every build, so that it is linted and cannot rot.
fuzz_settings = files('fuzz_settings.c')
static_library('fuzz_settings_check', fuzz_settings, dependencies: settings)
