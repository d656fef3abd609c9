nvmf_tgt = executable('nvmf_tgt', files('main.c', 'options.c'), dependencies: [control_dep, env_dep], install: true)
