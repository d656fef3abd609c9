subdir('perf')
subdir('fio')
