host_sources = files(
  'admin.c',
  'authenticate.c',
  'boundary.c',
  'channel.c',
  'command.c',
  'context.c',
  'controller.c',
  'discover.c',
  'event.c',
  'io.c',
  'lane.c',
  'memory.c',
  'namespace.c',
  'path.c',
  'queue.c',
  'resolve.c',
  'retry.c',
  'scan.c',
  'settings.c',
  'start.c',
  'transport.c',
  'watch.c')
host_deps = [auth_dep, tcp_dep]

host_sources += files('transport/tcp.c', 'transport/tcp_io.c')
host_sources += files('transport/pcie.c', 'transport/pcie_data.c', 'transport/pcie_io.c', 'transport/pcie_ring.c')
host_deps += [vfio_dep, dpdk_headers]

host_deps += rdma_dep
host_sources += files('transport/rdma.c', 'transport/rdma_endpoint.c', 'transport/rdma_io.c')

# host_dep links the initiator statically, internals included; heddle_dep is the library that users get.
host_lib = static_library('host', host_sources, include_directories: public_include, dependencies: host_deps)
host_dep = declare_dependency(link_with: host_lib, include_directories: public_include, dependencies: host_deps)

heddle_lib = shared_library('heddle',
  link_whole: host_lib,
  dependencies: host_deps,
  link_args: ['-Wl,--version-script=' + meson.current_source_dir() / 'heddle.map'] + bind_now,
  link_depends: 'heddle.map',
  version: meson.project_version(),
  soversion: '0',
  install: true)
heddle_dep = declare_dependency(link_with: heddle_lib, include_directories: public_include)

import('pkgconfig').generate(
  name: 'heddle',
  description: 'NVMe initiator for TCP, RDMA and PCIe',
  libraries: ['-L${libdir}', '-lheddle'])
