env_lib = static_library('env', files('chunk.c', 'eal.c', 'hugepage.c', 'memory.c', 'shareable.c'), dependencies: [util_dep, dpdk_headers])
env_dep = declare_dependency(link_with: env_lib, dependencies: [util_dep, dpdk_libraries])

# Apart from the rest, because libheddle contains it and must bring no EAL along.
if features['pcie']
  vfio_lib = static_library('vfio', files('container.c', 'dma.c', 'sysfs.c', 'vfio.c'), dependencies: util_dep)
  vfio_dep = declare_dependency(link_with: vfio_lib, dependencies: util_dep)
endif
