# Built as anybody's module would be: on <heddle/module.h>, with nothing of lib/.
librbd = cc.find_library('rbd', has_headers: 'rbd/librbd.h', required: get_option('rbd'))
if librbd.found()
  shared_module('rbd', files('cluster.c', 'connection.c', 'disk.c', 'image.c', 'io.c', 'job.c', 'module.c'),
    name_prefix: '',
    include_directories: public_include,
    dependencies: [librbd, cc.find_library('rados'), dependency('jansson'), dependency('threads')],
    install: true,
    install_dir: get_option('libdir') / 'heddle')
endif
