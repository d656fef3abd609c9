subdir('perf')
subdir('nvmf_tgt')
subdir('heddlectl')
foreach name : ['fio', 'rbd']
  if features[name]
    subdir(name)
  endif
endforeach

heddle_setup = fs.copyfile('../scripts/setup', 'heddle-setup', install: true, install_dir: get_option('bindir'))
