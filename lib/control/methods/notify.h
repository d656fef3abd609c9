/* SPDK's notifications: a numbered record of the bdevs that have come, gone or changed their size. */
#pragma once

#include "control/method.h"

extern const struct handler notify_handlers[];

/* Before any bdev is created. */
void notify_init(void);
