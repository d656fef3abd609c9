built = configuration_data()
foreach name, is_built : features
  built.set10('BUILT_WITH_' + name.to_upper(), is_built)
endforeach
built.set10('BUILT_WITH_DEBUG_ASSERTIONS', get_option('debug_assertions'))
built.set_quoted('BUILT_MODULE_DIRECTORY', module_directory)
built.set_quoted('BUILT_SERVICE_SOCKET', service_socket)
built.set('BUILT_BDEV_MODULES(each)', 'each(' + ') each('.join(bdev_modules) + ')')
configure_file(output: 'built.h', configuration: built)

util_deps = [dependency('threads'), dependency('libisal'), dependency('uuid')]
util_lib = static_library('util',
  files(
    'cpuset.c',
    'crc32c.c',
    'error.c',
    'file.c',
    'handover.c',
    'hash.c',
    'histogram.c',
    'io_stats.c',
    'iov.c',
    'log.c',
    'secret.c',
    'size.c',
    'text.c',
    'topology.c',
    'trace.c',
    'uuid.c'),
  implicit_include_directories: false, # endian.h and error.h would hide the system's.
  include_directories: lib_include,
  dependencies: util_deps)
util_dep = declare_dependency(link_with: util_lib, include_directories: lib_include, dependencies: util_deps)
