unit_tests += {'nvmf/buffer': [files('test_buffer.c'), nvmf_dep]}
