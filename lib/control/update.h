/* Calls with EFFECT_SET or EFFECT_CHANGE. transaction.c calls these two in order, with the locks held. */
#pragma once

#include "control/call.h"
#include "control/object.h"

/* Fills in call->saved. `object` has the call's key, or is NULL. */
int update_check(struct call *call, const struct object *object);
void update_start(struct call *call);
