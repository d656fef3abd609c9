/* The sizes of the buffer pools, which settings and transports both check. */
#pragma once

#include "control/method.h"
#include "nvmf/target.h"

/* The target's default options, with the pools that these parameters of iobuf_set_options ask for. */
struct target_options pools_read(const json_t *params);

/* The same for the saved parameters. */
struct target_options pools_saved(void);
