inih = dependency('inih')
settings_dir = get_option('prefix') / get_option('sysconfdir') / 'ferry'
settings_args = ['-DSETTINGS_FILE="@0@"'.format(settings_dir / 'ferryd.conf')]
if cc.has_header_symbol('ini.h', 'ini_max_line', dependencies: inih)
  settings_args += '-DHAVE_INI_MAX_LINE'
endif

settings = declare_dependency(
  link_with: static_library('settings',
    'cluster_keys.c', 'file.c', 'keys.c', 'quantity.c', 'settings.c', 'spelling.c', 'value.c',
    c_args: settings_args,
    dependencies: [base, common, inih, topology]),
  dependencies: [base, topology])
