module_deps += host_dep
module_sources += files(
  'accept.c',
  'attach.c',
  'context.c',
  'controller.c',
  'disk.c',
  'identity.c',
  'io.c',
  'listing.c',
  'path.c',
  'remote.c',
  'rpc.c')
