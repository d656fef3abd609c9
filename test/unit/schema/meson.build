unit_tests += {'schema/schema': [files('test_schema.c'), schema_dep]}
unit_tests += {'schema/json_memory': [files('test_json_memory.c'),
  [schema_dep, declare_dependency(link_args: '-Wl,--wrap=malloc')]]}
