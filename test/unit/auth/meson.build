unit_tests += {'auth/auth': [files('test_auth.c'), auth_dep]}
unit_tests += {'auth/psk': [files('test_psk.c'), auth_dep]}
