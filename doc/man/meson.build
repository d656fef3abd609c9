# Each page is its template, filled from a header or from the help of a program.
pages = {
  'libheddle.3': files('../../include/heddle/heddle.h'),
  'heddle-module.3': files('../../include/heddle/module.h'),
}
if not meson.is_cross_build()
  pages += {'nvmf_tgt.8': nvmf_tgt, 'heddlectl.1': heddlectl, 'heddle-perf.1': heddle_perf, 'heddle-setup.8': heddle_setup}
endif

fill = find_program('fill')
foreach page, source : pages
  custom_target(input: [page + '.in', source], output: page,
    command: [fill, '@INPUT@', '@OUTPUT@', 'VERSION=' + meson.project_version(),
      'DOCDIR=' + get_option('prefix') / get_option('datadir') / 'doc' / 'heddle',
      'MODULEDIR=' + module_directory, 'SOCKET=' + service_socket],
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[1],
    install_tag: 'man')
endforeach

foreach word : fs.read('../../lib/host/heddle.map').split()
  if word.startswith('heddle_')
    install_symlink(word.strip(';') + '.3', pointing_to: 'libheddle.3',
      install_dir: get_option('mandir') / 'man3',
      install_tag: 'man')
  endif
endforeach
