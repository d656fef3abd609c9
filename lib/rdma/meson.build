rdma_deps = [nvme_dep, libibverbs, librdmacm]
rdma_lib = static_library('rdma', files('manager.c', 'nic.c'), dependencies: rdma_deps)
rdma_dep = declare_dependency(link_with: rdma_lib, dependencies: rdma_deps)
