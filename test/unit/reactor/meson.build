unit_tests += {'reactor/reactor': [files('test_reactor.c'), reactor_dep]}
