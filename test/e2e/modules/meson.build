# The tests build these again, against the installed header. Here they meet the project's warnings and linters.
test_modules = {
  'careless': 'careless.c',
  'guard': '../../../doc/examples/guard.c',
  'mirror': 'mirror.c',
  'pair': 'pair.c',
  'probe': 'probe.c',
}
foreach name, source : test_modules
  shared_module(name, source, include_directories: public_include, dependencies: dependency('threads'))
endforeach
