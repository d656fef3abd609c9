watched_syncs = declare_dependency(link_args: ['-Wl,--wrap=fsync', '-Wl,--wrap=fdatasync'])
unit_tests += {
  'control/dependency': [files('test_dependency.c'), [control_dep, bdev_rig]],
  'control/journal': [files('test_journal.c'), [control_dep, watched_syncs]],
}
