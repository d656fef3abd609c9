module_sources += files('disk.c', 'io.c', 'rpc.c', 'upgrade.c')
