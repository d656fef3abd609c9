# Loaded modules call <heddle/module.h> in the daemon itself, which exports that and nothing else.
module_exports = []
foreach name : ['bdev_*', 'call_*', 'control_loop', 'log', 'timer_*', 'watch_*', 'work_submit']
  module_exports += '-Wl,--export-dynamic-symbol=heddle_' + name
endforeach

nvmf_tgt = executable('nvmf_tgt', files('main.c', 'notify.c', 'options.c', 'parent.c', 'stop.c'),
  dependencies: [module_dep, env_dep],
  link_whole: control_lib,
  link_args: module_exports + bind_now,
  install: true)

configure_file(input: 'heddle.service.in', output: 'heddle.service',
  configuration: {'BINDIR': get_option('prefix') / get_option('bindir'), 'SOCKET': service_socket},
  install_dir: 'lib/systemd/system')
install_data('heddle.sysusers', rename: 'heddle.conf', install_dir: 'lib/sysusers.d')
