project('heddle', 'c',
  version: '0.1.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2'])

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  '-DHEDDLE_BUILD_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-fvisibility=hidden',
    '-fno-strict-aliasing', # Wire formats are read in place from byte buffers.
    '-Wformat=2',
    '-Wmissing-prototypes',
    '-Wshadow',
    '-Wstrict-prototypes',
    '-Wundef',
    '-Wvla',
    '-Wwrite-strings',
    '-Wno-format-nonliteral',
    '-Wno-format-truncation',
    '-Wno-unused-parameter'),
  language: 'c')

public_include = include_directories('include')
lib_include = include_directories('lib')

subdir('lib')
subdir('test')
