unit_tests += {'target/buffer': [files('test_buffer.c'), target_dep]}
