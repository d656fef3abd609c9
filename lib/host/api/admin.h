/* Admin commands that the caller waits for. */
#pragma once

#include "host/api/context.h"

/* heddle_controller_admin(), for any command. Without the lock. */
int host_admin_call(struct heddle_controller *controller, struct nvme_command command, struct iovec data,
		    struct heddle_completion *completion, struct heddle_error *error);
