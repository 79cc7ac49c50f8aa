project('ferry', 'c',
  version: '0.2.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DFERRY_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wformat=2', '-Wundef', '-Wvla',
    '-Wwrite-strings', '-Wpointer-arith', '-Wimplicit-fallthrough', '-Wno-format-truncation',
    '-fstack-protector-strong'),
  language: 'c')

# Every include is written from here, as in "daemon/base/log.h".
root = include_directories('.')
threads = dependency('threads')
math = cc.find_library('m', required: false)
dl = cc.find_library('dl', required: false)
systemd = dependency('libsystemd')

subdir('common/glibc')

# Put before a program's other dependencies, these leave it needing no shared copy of the libraries.
# Jobs' images may have none, and Rocky 8 and 9 have other versions.
any_image = [old_glibc]
foreach name : ['libprotobuf-c', 'json-c', 'expat', 'ncursesw']
  any_image += dependency(name, static: true)
endforeach
any_host = get_option('portable') ? [any_image, dependency('inih', static: true)] : []

subdir('proto')
subdir('common')
subdir('client')
subdir('daemon')
subdir('config')
subdir('systemd')
if get_option('tests').allowed()
  subdir('tests')
endif
