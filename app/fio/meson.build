fio_source = get_option('fio_source')
if fio_source == ''
  message('fio\'s headers are not given, so the fio engine is not built: use scripts/build, or -Dfio_source=DIR')
  subdir_done()
endif
fio_source = meson.project_source_root() / fio_source
foreach name : ['fio.h', 'config-host.h']
  if not import('fs').is_file(fio_source / name)
    warning(fio_source / name, 'is missing, so the fio engine is not built:',
      'fio_source must hold the source of fio, after ./configure')
    subdir_done()
  endif
endforeach

shared_module('heddle-fio',
  files('attachment.c', 'catalog.c', 'engine.c', 'job.c', 'settings.c', 'shared.c'),
  c_args: ['-isystem', fio_source, '-include', fio_source / 'config-host.h'],
  # fio unloads an engine from whichever job ends, while others may still be inside it.
  link_args: ['-Wl,-z,nodelete', '-Wl,--exclude-libs,ALL'],
  dependencies: [heddle_dep, nvme_dep, schema_dep],
  install: true,
  install_rpath: '$ORIGIN')
