/* Calls with EFFECT_CREATE. transaction.c calls these two in order, with the locks held. */
#pragma once

#include "control/call.h"
#include "control/object.h"

/* `object` has the call's key, or is NULL. */
int create_check(struct call *call, const struct object *object);
void create_start(struct call *call);

/* Fails with -EBUSY if a pending object is to claim this bdev. */
int create_check_not_reserved(const char *bdev_name, struct error *error);
