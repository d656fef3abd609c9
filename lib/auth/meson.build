auth_deps = [nvme_dep, dependency('openssl', version: '>=3.0')]
auth_lib = static_library('auth', files('client_hello.c', 'crypto.c', 'dhchap.c', 'key.c', 'psk.c'),
  dependencies: auth_deps)
auth_dep = declare_dependency(link_with: auth_lib, dependencies: auth_deps)

# For what holds keys. Lazy binding saves the vector registers, and a key in them, where nothing wipes it.
bind_now = ['-Wl,-z,now']
