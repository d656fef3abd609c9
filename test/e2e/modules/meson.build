# The tests build these again, against the installed header. Here they meet the project's warnings and linters.
foreach name, source : {'guard': '../../../doc/examples/guard.c', 'probe': 'probe.c', 'careless': 'careless.c'}
  shared_module(name, source, include_directories: public_include, dependencies: dependency('threads'))
endforeach
