executable('initiator', files('driver.c', 'load.c'),
  dependencies: [heddle_dep, util_dep, dependency('jansson')])
