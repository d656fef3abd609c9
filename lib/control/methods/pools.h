/* The sizes of the buffer pools, which settings and transports both check. */
#pragma once

#include "bdev/pool.h"
#include "control/method.h"

/* The pools that these parameters of iobuf_set_options ask for. */
struct bdev_pool_options pools_read(const json_t *params);

/* The same for the saved parameters. */
struct bdev_pool_options pools_saved(void);
