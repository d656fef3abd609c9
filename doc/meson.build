install_subdir('.',
  exclude_directories: 'man',
  exclude_files: 'meson.build',
  strip_directory: true,
  install_dir: get_option('datadir') / 'doc' / 'heddle',
  install_tag: 'doc')
subdir('man')
