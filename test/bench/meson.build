executable('floor', 'floor.c', dependencies: tcp_dep)
executable('core', 'core.c', dependencies: module_dep)
