shared_module('notices', files('notices.c'), dependencies: dependency('dl'), override_options: ['b_sanitize=none'])
shared_module('no_tick', files('no_tick.c'), override_options: ['b_sanitize=none'])
shared_module('upgrade_faults', files('upgrade_faults.c'), override_options: ['b_sanitize=none'])
shared_module('sendfile_kill', files('sendfile_kill.c'), override_options: ['b_sanitize=none'])
