shared_module('failing', files('failing.c'),
  c_args: '-O2', # See malloc() there.
  dependencies: dependency('dl'),
  override_options: ['b_sanitize=none'])
executable('visit', files('visit.c'), dependencies: [heddle_dep, dependency('threads')])
