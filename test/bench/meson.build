executable('floor', 'floor.c', dependencies: tcp_dep)
executable('cipher', 'cipher.c', dependencies: tcp_dep)
executable('core', 'core.c', dependencies: module_dep)
executable('probe', 'probe.c', dependencies: [heddle_dep, util_dep])
