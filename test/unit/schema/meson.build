unit_tests += {'schema/schema': [files('test_schema.c'), schema_dep]}
