module_sources += files(
  'array.c', 'assemble.c', 'bad_blocks.c', 'describe.c', 'device.c', 'disk.c', 'file.c', 'format.c', 'layout.c', 'maps.c',
  'members.c', 'mirror.c', 'move.c', 'process.c', 'rpc.c', 'save.c', 'search.c', 'stripe.c', 'witness.c')
