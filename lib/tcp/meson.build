tcp_lib = static_library('tcp', files('pdu.c', 'receiver.c', 'sender.c', 'socket.c', 'tls.c',
    'tls_record.c', 'zerocopy.c'),
  dependencies: auth_dep)
tcp_dep = declare_dependency(link_with: tcp_lib, dependencies: auth_dep)
