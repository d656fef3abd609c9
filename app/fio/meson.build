shared_module('heddle-fio',
  files('attachment.c', 'catalog.c', 'engine.c', 'file_names.c', 'job.c', 'settings.c', 'shared.c', 'terminate.c'),
  c_args: ['-isystem', fio_source, '-include', fio_source / 'config-host.h'],
  # fio unloads an engine from whichever job ends, while others may still be inside it.
  link_args: ['-Wl,-z,nodelete', '-Wl,--exclude-libs,ALL', '-Wl,-soname,libheddle-fio.so'],
  dependencies: [heddle_dep, nvme_dep, schema_dep],
  install: true,
  install_rpath: '$ORIGIN')
