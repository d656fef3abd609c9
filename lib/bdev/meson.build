bdev_deps = [env_dep, nvme_dep, reactor_dep, cc.find_library('aio'), dependency('liburing')]
bdev_lib = static_library('bdev',
  files(
    'channel.c',
    'module/delay.c',
    'module/error.c',
    'module/file/aio.c',
    'module/file/blocking.c',
    'module/file/disk.c',
    'module/file/identity.c',
    'module/file/open.c',
    'module/file/ring.c',
    'module/file/uring.c',
    'module/malloc.c',
    'module/null.c',
    'module/split.c',
    'offload.c',
    'piece.c',
    'rate.c',
    'registry.c',
    'stack.c',
    'stats.c'),
  dependencies: bdev_deps)
bdev_dep = declare_dependency(link_with: bdev_lib, dependencies: bdev_deps)
