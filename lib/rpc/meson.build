rpc_deps = [reactor_dep, schema_dep, nvme_dep, dependency('libmicrohttpd'), dependency('openssl')]
rpc_lib = static_library('rpc',
  files('buffer.c', 'connection.c', 'frame.c', 'http.c', 'http_server.c', 'request.c', 'server.c'),
  dependencies: rpc_deps)
rpc_dep = declare_dependency(link_with: rpc_lib, dependencies: rpc_deps)
