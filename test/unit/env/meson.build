unit_tests += {'env/env': [files('test_env.c'), env_dep]}
