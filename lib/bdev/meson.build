bdev_deps = [env_dep, nvme_dep, reactor_dep, dependency('jansson')]
bdev_lib = static_library('bdev',
  files(
    'buffer.c',
    'channel.c',
    'child.c',
    'control_io.c',
    'copier.c',
    'copier_step.c',
    'emulate.c',
    'examine.c',
    'io.c',
    'lock.c',
    'offload.c',
    'overlap.c',
    'pool.c',
    'qos.c',
    'registry.c',
    'split.c',
    'stack.c',
    'stats.c'),
  include_directories: public_include,
  dependencies: bdev_deps)
bdev_dep = declare_dependency(link_with: bdev_lib, include_directories: public_include, dependencies: bdev_deps)
