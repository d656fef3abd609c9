env_lib = static_library('env', files('chunk.c', 'eal.c', 'memory.c'), dependencies: [util_dep, dpdk_headers])
env_dep = declare_dependency(link_with: env_lib, dependencies: [util_dep, dpdk_libraries])
