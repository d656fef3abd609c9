executable('floor', 'floor.c', dependencies: tcp_dep)
