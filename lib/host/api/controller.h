/* Connecting, for the other files of the API. */
#pragma once

#include "host/api/context.h"

/* heddle_connect(), with the settings made already. */
int host_connect_controller(struct heddle_context *context, const struct host_settings *settings,
			    const struct heddle_connect_options *options,
			    struct heddle_controller **controller, struct heddle_error *error);
