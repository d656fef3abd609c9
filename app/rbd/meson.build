# Built as anybody's module would be: on <heddle/module.h>, with nothing of lib/.
shared_module('rbd',
  files('cluster.c', 'connection.c', 'disk.c', 'fence.c', 'image.c', 'io.c', 'job.c', 'module.c', 'monitor.c'),
  name_prefix: '',
  include_directories: public_include,
  dependencies: [librbd, cc.find_library('rados'), dependency('jansson'), dependency('threads')],
  install: true,
  install_dir: module_directory)
