public_include = include_directories('.')
install_headers('heddle/heddle.h', 'heddle/module.h', subdir: 'heddle')
