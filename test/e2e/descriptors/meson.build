executable('list-descriptors', files('list.c'), dependencies: schema_dep)
