unit_tests += {'rpc/frame': [files('test_frame.c'), rpc_dep]}
