subdir('perf')
subdir('fio')
subdir('nvmf_tgt')
subdir('heddlectl')
