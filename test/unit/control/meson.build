watched_syncs = declare_dependency(link_args: ['-Wl,--wrap=fsync', '-Wl,--wrap=fdatasync'])
unit_tests += {'control/journal': [files('test_journal.c'), [control_dep, watched_syncs]]}
