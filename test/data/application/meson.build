# An application that has Heddle in subprojects/heddle. The test puts both sources beside this file.
project('application', 'c')
heddle = dependency('heddle', fallback: 'heddle')
executable('shared', 'write_read.c', dependencies: heddle)
executable('static', 'write_read.c', dependencies: dependency('heddle', static: true))
