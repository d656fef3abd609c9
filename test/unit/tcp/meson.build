unit_tests += {'tcp/stream': [files('test_stream.c'), tcp_dep]}
