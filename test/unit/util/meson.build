unit_tests += {'util/util': [files('test_util.c'), util_dep]}
