/* What the methods of most kinds of bdev share. */
#pragma once

#include "bdev/bdev.h"
#include "control/call.h"

/* For kinds of bdev whose parameter "name" is the bdev's. */
int bdevs_identify(struct call *call);
int bdevs_destroy(struct call *call);

/* A bdev_created_fn whose context is the call. It returns the name. */
void bdevs_created(void *context, struct bdev *bdev, const struct error *error);
