planted_bugs = []
foreach name : ['fills_expire', 'log_append_cluster', 'log_append_range', 'log_sync', 'log_wait', 'replay_is_mapped',
  'space_retire_layer']
  planted_bugs += '-Wl,--wrap=lvol_' + name
endforeach

unit_tests += {
  'lvol/crashes': [
    files('crash_disk.c', 'model.c', 'model_io.c', 'model_operations.c', 'test_crashes.c', 'world.c'),
    [bdev_rig, declare_dependency(link_args: planted_bugs)],
  ],
}
