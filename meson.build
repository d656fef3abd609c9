project('heddle', 'c',
  version: '0.2.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.0',
  default_options: ['c_std=gnu11', 'buildtype=debugoptimized', 'warning_level=2'])

cc = meson.get_compiler('c')
fs = import('fs')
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

libdpdk = dependency('libdpdk', version: '>=22.11', method: 'pkg-config', include_type: 'system')
dpdk_headers = libdpdk.partial_dependency(compile_args: true, includes: true)

# The daemon prefers the archives of DPDK's core, since the shared EAL loads every driver plugin when it starts.
# Which of these a release has varies, and some distributions ship none.
dpdk_libraries = []
foreach name : ['rte_ring', 'rte_eal', 'rte_telemetry', 'rte_argparse', 'rte_kvargs', 'rte_log']
  archive = libdpdk.get_variable('libdir') / 'lib' + name + '.a'
  if fs.is_file(archive)
    dpdk_libraries += declare_dependency(link_args: archive)
  endif
endforeach
dpdk_libraries += [dependency('libbsd', required: false), dependency('numa'), dependency('threads'), dependency('dl'),
  cc.find_library('m')]
dpdk_is_static = cc.links('int rte_eal_init(int, char **); int main(int c, char **v) { return rte_eal_init(c, v); }',
  dependencies: dpdk_libraries, name: 'the static EAL')
if not dpdk_is_static
  dpdk_libraries = [libdpdk, dependency('numa')]
endif
summary('DPDK', libdpdk.version() + (dpdk_is_static ? ', static' : ', shared'), section: 'Libraries')

libibverbs = dependency('libibverbs', required: get_option('rdma'))
librdmacm = dependency('librdmacm', required: get_option('rdma'))
liburing = dependency('liburing', required: get_option('uring'))
avahi = dependency('avahi-client', required: get_option('mdns'))
# No has_headers: meson would remember a missing header for good, also once its package is installed.
librbd = cc.find_library('rbd', required: get_option('rbd'))

fio_source = meson.project_source_root() / get_option('fio_source')
fio_advice = 'use scripts/build, or let -Dfio_source=DIR name the source of fio, after ./configure'
fio = get_option('fio').require(fs.is_file(fio_source / 'fio.h') and fs.is_file(fio_source / 'config-host.h'),
  error_message: fio_advice)
if get_option('fio').auto() and not fio.allowed()
  message('fio\'s headers are missing, so the fio engine is not built:', fio_advice)
endif

features = {
  'rdma': libibverbs.found() and librdmacm.found(),
  'pcie': get_option('pcie').allowed(),
  'uring': liburing.found(),
  'mdns': avahi.found(),
  'rbd': librbd.found(),
  'fio': fio.allowed(),
}
summary(features, section: 'Features', bool_yn: true)

module_directory = get_option('prefix') / get_option('libdir') / 'heddle'
service_socket = '/run/heddle/rpc.sock'
lib_include = include_directories('lib')

subdir('include')
subdir('lib')
subdir('app')
subdir('doc')
if get_option('tests').disable_auto_if(meson.is_subproject()).allowed()
  subdir('test')
endif
