nvme_lib = static_library('nvme',
  files('address.c', 'nqn.c', 'socket_address.c', 'status.c', 'transport_id.c'),
  dependencies: util_dep)
nvme_dep = declare_dependency(link_with: nvme_lib, dependencies: util_dep)
