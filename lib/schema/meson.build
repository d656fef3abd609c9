schema_deps = [util_dep, dependency('jansson', version: '>=2.14')]
module_descriptors = []
foreach name : bdev_modules
  module_descriptors += files('methods' / name + '.c')
endforeach
schema_lib = static_library('schema',
  module_descriptors,
  files(
    'config.c',
    'descriptor.c',
    'export.c',
    'ini.c',
    'json_memory.c',
    'key.c',
    'methods/bdev.c',
    'methods/framework.c',
    'methods/keyring.c',
    'methods/observation.c',
    'methods/qos.c',
    'methods/subsystem.c',
    'methods/transport.c',
    'methods/tuning.c',
    'missing.c',
    'nvme.c',
    'older.c',
    'schema.c',
    'significant.c',
    'validate.c',
    'words.c'),
  include_directories: public_include,
  dependencies: schema_deps)
schema_dep = declare_dependency(link_with: schema_lib, dependencies: schema_deps)
