/* nvmf_tgt's command line: SPDK's flags, and Heddle's own. */
#pragma once

#include "control/control.h"
#include "env/env.h"
#include "reactor/runtime.h"

struct options {
	struct runtime_options runtime;
	struct env_options env;
	struct control_options control;
	unsigned int trace_groups;
	uint64_t trace_entries;
	bool limits_core_dumps;
};

/* Returns 0 to go on, 1 if it has printed the help or the version, or a negative errno. */
int options_parse(struct options *options, int count, char **arguments, struct error *error);
