# In the order of the layers, from the bottom.
host_sources = files(
  'abi.c',
  'event.c',
  'identity.c',
  'loop.c',
  'memory.c',
  'operation.c',
  'quirks.c',
  'resolve.c',
  'settings.c',

  'transport/table.c',
  'transport/tcp.c',
  'transport/tcp_io.c',
  'transport/tcp_scratch.c',
  'transport/transport.c',

  'qpair/admin.c',
  'qpair/auth.c',
  'qpair/connect.c',
  'qpair/qpair.c',

  'path/aer.c',
  'path/ctrlr.c',
  'path/init.c',
  'path/io_qpair.c',
  'path/keep_alive.c',
  'path/lost_qpair.c',
  'path/path.c',
  'path/reauth.c',
  'path/reconnect.c',
  'path/scan.c',
  'path/sequence.c',
  'path/shutdown.c',

  'multipath/command.c',
  'multipath/controller.c',
  'multipath/fence_table.c',
  'multipath/merge.c',
  'multipath/namespace.c',
  'multipath/queue.c',
  'multipath/retry.c',
  'multipath/select.c',
  'multipath/subsystem.c',
  'multipath/sync.c',

  'api/admin.c',
  'api/blocking.c',
  'api/completion.c',
  'api/context.c',
  'api/controller.c',
  'api/discover.c',
  'api/io.c',
  'api/namespace.c',
  'api/queue.c')
host_deps = [auth_dep, tcp_dep]

# For the archive: the libraries of our own that it takes in, and the system's that its user must link.
archive_parts = [tcp_lib, auth_lib, nvme_lib, util_lib]
archive_needs = util_deps + [dependency('openssl')]

if features['pcie']
  host_sources += files('transport/pcie.c', 'transport/pcie_data.c', 'transport/pcie_io.c',
    'transport/pcie_reset.c', 'transport/pcie_ring.c')
  host_deps += [vfio_dep, dpdk_headers]
  archive_parts += vfio_lib
endif
if features['rdma']
  host_sources += files('transport/rdma.c', 'transport/rdma_endpoint.c', 'transport/rdma_io.c',
    'transport/rdma_window.c')
  host_deps += rdma_dep
  archive_parts += rdma_lib
  archive_needs += [librdmacm, libibverbs]
endif

# host_dep links the initiator statically, internals included; heddle_dep is the library that users get.
host_lib = static_library('host', host_sources, include_directories: public_include, dependencies: host_deps,
  implicit_include_directories: false)
host_dep = declare_dependency(link_with: host_lib, include_directories: public_include, dependencies: host_deps)

heddle_lib = shared_library('heddle',
  link_whole: host_lib,
  dependencies: host_deps,
  # It stays loaded, or each dlopen() would take another key for its threads' receive buffers.
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'heddle.map', '-Wl,-z,nodelete'] + bind_now,
  link_depends: 'heddle.map',
  version: meson.project_version(),
  soversion: '0',
  install: true)
heddle_dep = declare_dependency(link_with: heddle_lib, include_directories: public_include)

# libheddle.a holds one object, in which only the public names are global, so that none clashes with an application's.
machine_code = cc.get_id() == 'gcc' ? '-flinker-output=nolto-rel' : '-flto'
joined = custom_target(output: 'joined.o',
  command: [cc.cmd_array(), '-r', '-nostdlib', '-o', '@OUTPUT@', get_option('b_lto') ? machine_code : [],
    '-Wl,--whole-archive', host_lib, '-Wl,--no-whole-archive', '-Wl,--start-group', archive_parts, '-Wl,--end-group'])
sealed = custom_target(input: joined, output: 'heddle.o',
  command: [find_program('objcopy'), '--localize-hidden', '--wildcard', '--keep-global-symbol=heddle_*',
    '@INPUT@', '@OUTPUT@'])
heddle_archive = custom_target(input: sealed, output: 'libheddle.a',
  command: [find_program('ar'), 'rcsD', '@OUTPUT@', '@INPUT@'],
  install: true,
  install_dir: get_option('libdir'),
  install_tag: 'devel')

meson.override_dependency('heddle', heddle_dep, static: false)
meson.override_dependency('heddle',
  declare_dependency(link_with: heddle_archive, link_args: bind_now, include_directories: public_include,
    dependencies: archive_needs),
  static: true)

import('pkgconfig').generate(
  name: 'heddle',
  description: 'NVMe initiator for TCP, RDMA and PCIe',
  libraries: ['-L${libdir}', '-lheddle'],
  libraries_private: archive_needs + bind_now)
