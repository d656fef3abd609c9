/* The methods that follow discovery services. */
#pragma once

#include "control/method.h"

extern const struct handler nvme_discovery_handlers[];

/* At the daemon's stop. The paths that they have found stay saved. bdev_delete_all() waits for the end. */
void nvme_discovery_end_all(void);
