/* The methods that list and copy what has changed. */
#pragma once

#include "control/method.h"

extern const struct handler lvol_copy_handlers[];
