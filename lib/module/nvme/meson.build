module_deps += host_dep
module_sources += files(
  'accept.c',
  'attach.c',
  'context.c',
  'controller.c',
  'discovery.c',
  'discovery_log.c',
  'discovery_plan.c',
  'disk.c',
  'health.c',
  'identity.c',
  'io.c',
  'listing.c',
  'path.c',
  'remote.c',
  'rpc.c')
