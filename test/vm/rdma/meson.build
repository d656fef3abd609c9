executable('peer', files('peer.c'), dependencies: rdma_dep)
shared_module('allocations', files('allocations.c'), override_options: ['b_sanitize=none'])
shared_module('modest', files('modest.c'),
  dependencies: [dependency('dl'), dependency('libibverbs')],
  override_options: ['b_sanitize=none'])
shared_module('lacking', files('lacking.c'),
  dependencies: [dependency('dl'), dependency('libibverbs')],
  override_options: ['b_sanitize=none'])
