unit_tests += {'auth/auth': [files('test_auth.c'), auth_dep]}
