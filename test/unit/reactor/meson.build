unit_tests += {'reactor/reactor': [files('test_reactor.c'), reactor_dep]}
unit_tests += {'reactor/moderation': [files('test_moderation.c'), reactor_dep]}
unit_tests += {'reactor/nap': [files('test_nap.c'), reactor_dep]}
unit_tests += {'reactor/backend_wait': [files('test_backend_wait.c'), reactor_dep]}
