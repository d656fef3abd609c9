/* The block layer's part in an upgrade. On the control thread. */
#pragma once

#include "bdev/bdev.h"

/* Drains and flushes every bdev, without holding I/O back. The second gives one that has not finished yet, or
 * NULL. */
int bdevs_start_probe(void);
const struct bdev *bdevs_find_unanswered(void);

/* Saves what a new process would otherwise choose anew, such as a random UUID. */
void bdevs_hand_over(void);

/* For bdev_register(). */
void bdev_take_over(struct bdev *bdev, const char *name);
