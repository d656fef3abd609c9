perf_stamp_dep = declare_dependency(sources: files('stamp.c'), include_directories: '.', dependencies: util_dep)
heddle_perf = executable('heddle-perf',
  files('disks.c', 'job.c', 'load.c', 'main.c', 'options.c', 'report.c'),
  dependencies: [heddle_dep, nvme_dep, perf_stamp_dep, dependency('jansson')],
  install: true)
