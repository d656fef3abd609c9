unit_tests += {'reactor/reactor': [files('test_reactor.c'), reactor_dep]}
unit_tests += {'reactor/idle_spin': [files('test_idle_spin.c'), reactor_dep]}
