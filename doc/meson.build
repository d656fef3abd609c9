install_subdir('.',
  exclude_directories: 'man',
  exclude_files: 'meson.build',
  strip_directory: true,
  install_dir: get_option('datadir') / 'doc' / 'heddle',
  install_tag: 'doc')

# The installed pages lie beside their index, which is the README's list of them.
custom_target('index.md',
  input: '../README.md',
  output: 'index.md',
  command: [find_program('sed'), '-e', '/^## Documentation/,$!d', '-e', '/(LICENSE)/d', '-e', 's/^#//',
    '-e', 's,](doc/,](,g', '@INPUT@'],
  capture: true,
  install: true,
  install_dir: get_option('datadir') / 'doc' / 'heddle',
  install_tag: 'doc')
subdir('man')

# The tests build these again, against an installed copy. Here they meet the project's warnings and linters.
foreach name : ['event_loop', 'read_disk', 'threads', 'write_read']
  executable(name, 'examples' / name + '.c',
    dependencies: [heddle_dep, dependency('threads')],
    build_by_default: not meson.is_subproject())
endforeach
