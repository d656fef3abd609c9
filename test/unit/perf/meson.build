unit_tests += {'perf/stamp': [files('test_stamp.c'), perf_stamp_dep]}
