rig = declare_dependency(sources: files('rig.c', 'wire.c'), dependencies: module_dep,
  link_args: '-Wl,--wrap=clock_gettime,--wrap=work_submit,--wrap=work_submit_isolated')
halt = declare_dependency(link_args: '-Wl,--wrap=reactors_halt')
relay = declare_dependency(link_args: '-Wl,--wrap=socket,--wrap=connect,--wrap=tcp_socket_prepare,--wrap=epoll_wait')

# Each harness, with its further sources and what it links. Its inputs are in corpus/NAME.txt.
harnesses = {
  'auth': [[], auth_dep],
  'commands': ['peer.c', rig],
  'config': ['calls.c', [schema_dep, nvme_dep]],
  'handover': [['peer.c', 'streams.c'], [rig, halt]],
  'ini': ['calls.c', [schema_dep, nvme_dep]],
  'initiator_stream': [[], [rig, relay]],
  'journal': [[], control_dep],
  'rpc': ['calls.c', [rpc_dep, nvme_dep]],
  'superblock': [[], module_dep],
  'target_stream': [['peer.c', 'streams.c'], rig],
  'size': [[], util_dep],
  'tls_records': [[], tcp_dep],
  'transport_string': [[], nvme_dep],
  'volume_store': [[], lvol_format_dep],
}

foreach name, parts : harnesses
  sources = [name + '.c', parts[0]]
  if get_option('libfuzzer')
    executable(name, sources, include_directories: public_include, dependencies: parts[1],
      link_args: '-fsanitize=fuzzer')
  else
    program = executable(name, sources, 'replay.c', include_directories: public_include, dependencies: parts[1])
    test('fuzz/' + name, program, args: files('corpus' / name + '.txt'), suite: 'fuzz', timeout: 300)
  endif
endforeach
