unit_tests += {'util/util': [files('test_util.c'), util_dep]}
unit_tests += {'util/size': [files('test_size.c'), util_dep]}
