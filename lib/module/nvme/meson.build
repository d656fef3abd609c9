module_deps += host_dep
module_sources += files('context.c', 'controller.c', 'disk.c', 'identity.c', 'io.c', 'listing.c', 'rpc.c')
