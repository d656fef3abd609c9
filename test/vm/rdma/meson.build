executable('peer', files('peer.c'), dependencies: rdma_dep)
shared_module('allocations', files('allocations.c'), override_options: ['b_sanitize=none'])
foreach name : ['connectx', 'iwarp', 'lacking', 'modest', 'slow', 'stale', 'stray']
  shared_module(name, files(name + '.c'),
    dependencies: [dependency('dl'), dependency('libibverbs')],
    override_options: ['b_sanitize=none'])
endforeach
