# Loaded modules call <heddle/module.h> in the daemon itself, which exports that and nothing else.
module_exports = []
foreach name : ['bdev_*', 'call_*', 'control_loop', 'log', 'timer_*', 'watch_*', 'work_submit']
  module_exports += '-Wl,--export-dynamic-symbol=heddle_' + name
endforeach

nvmf_tgt = executable('nvmf_tgt', files('main.c', 'options.c', 'stop.c'),
  dependencies: [control_dep, env_dep],
  link_whole: bdev_lib,
  link_args: module_exports + bind_now,
  install: true)
