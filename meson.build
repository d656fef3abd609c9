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
    '-fno-tree-slp-vectorize', # Pairing the stores to neighbouring fields takes more instructions than it saves.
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

# The daemon links the core of DPDK statically: the shared EAL loads every driver plugin when it starts.
libdpdk = dependency('libdpdk', include_type: 'system')
dpdk_headers = libdpdk.partial_dependency(compile_args: true, includes: true)
dpdk_libraries = []
foreach name : ['rte_ring', 'rte_eal', 'rte_telemetry', 'rte_kvargs']
  dpdk_libraries += cc.find_library(name, dirs: libdpdk.get_variable('libdir'), static: true)
endforeach
dpdk_libraries += [dependency('libbsd'), dependency('numa'), dependency('dl'), cc.find_library('m')]

lib_include = include_directories('lib')

subdir('include')
subdir('lib')
subdir('app')
subdir('test')
