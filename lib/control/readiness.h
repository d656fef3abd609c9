/* What the hosts of a subsystem get while parts of it are pending. */
#pragma once

#include "control/object.h"

/* Tells the target about the parts below `root`, if that is a subsystem. False means no memory: try again. */
bool readiness_update(const struct object *root);
