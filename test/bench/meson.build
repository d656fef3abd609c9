executable('floor', 'floor.c', dependencies: tcp_dep)
executable('cipher', 'cipher.c', dependencies: tcp_dep)
executable('core', 'core.c', 'loop.c', dependencies: module_dep)
executable('sharing', 'sharing.c', 'loop.c', dependencies: module_dep,
  link_args: '-Wl,--wrap=reactor_send,--wrap=cpuset_check_usable,--wrap=pthread_attr_setaffinity_np')
executable('probe', 'probe.c', dependencies: [heddle_dep, util_dep])
