module_sources += files(
  'array.c', 'assemble.c', 'bad_blocks.c', 'compare.c', 'describe.c', 'device.c', 'disk.c', 'file.c', 'format.c',
  'layout.c', 'maps.c', 'members.c', 'mirror.c', 'move.c', 'move_switch.c', 'move_timeout.c', 'origin.c',
  'overwrite.c', 'process.c', 'rpc.c', 'rpc_call.c', 'rpc_members.c', 'save.c', 'search.c', 'signature.c', 'stripe.c',
  'witness.c')
