reactor_lib = static_library('reactor',
  files('acceptor.c', 'descriptor.c', 'halt.c', 'mailbox.c', 'reactor.c', 'runtime.c',
    'timer.c', 'worker.c'),
  dependencies: [util_dep, nvme_dep, dpdk_headers])
reactor_dep = declare_dependency(link_with: reactor_lib, dependencies: [util_dep, nvme_dep, dpdk_libraries])
