executable('model-host', files('block.c', 'host.c', 'worker.c'),
  dependencies: [heddle_dep, util_dep, dependency('jansson')])
