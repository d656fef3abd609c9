# Each harness, with its further sources and what it links. Its inputs are in corpus/NAME.txt.
harnesses = {
  'auth': [[], auth_dep],
  'config': ['calls.c', [schema_dep, nvme_dep]],
  'ini': ['calls.c', [schema_dep, nvme_dep]],
  'journal': [[], control_dep],
  'rpc': ['calls.c', [rpc_dep, nvme_dep]],
  'transport_string': [[], nvme_dep],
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
