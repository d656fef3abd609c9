unit_tests += {'host/memory': [files('test_memory.c'), host_dep]}
