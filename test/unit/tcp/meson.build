unit_tests += {'tcp/stream': [files('test_stream.c'), tcp_dep]}
unit_tests += {'tcp/tls': [files('test_tls.c'), tcp_dep]}
unit_tests += {'tcp/zerocopy': [files('test_zerocopy.c'), tcp_dep]}
