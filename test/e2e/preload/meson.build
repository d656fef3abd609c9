shared_module('notices', files('notices.c'), dependencies: dependency('dl'), override_options: ['b_sanitize=none'])
