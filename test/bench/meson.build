executable('floor', 'floor.c', dependencies: tcp_dep)
executable('core', 'core.c', dependencies: nvmf_dep)
