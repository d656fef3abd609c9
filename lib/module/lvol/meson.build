# What reads a store needs no reactor, and serves heddlectl too.
lvol_format_lib = static_library('lvol_format',
  files('format.c', 'lookup.c', 'map.c', 'metadata.c', 'reader.c', 'replay.c'),
  dependencies: util_dep)
lvol_format_dep = declare_dependency(link_with: lvol_format_lib, dependencies: util_dep)

module_deps += lvol_format_dep
module_sources += files(
  'absorb.c',
  'catalog.c',
  'checkpoint.c',
  'commit.c',
  'copy.c',
  'describe.c',
  'disk.c',
  'external.c',
  'fill.c',
  'io.c',
  'life.c',
  'load.c',
  'log.c',
  'metrics.c',
  'operation.c',
  'overwrite.c',
  'plan.c',
  'plan_parent.c',
  'plan_steps.c',
  'ranges.c',
  'rpc.c',
  'rpc_call.c',
  'rpc_copy.c',
  'rpc_store.c',
  'space.c',
  'store.c',
  'volume.c',
  'write.c',
  'writer.c')
