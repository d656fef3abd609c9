/* The methods for stores. */
#pragma once

#include "control/method.h"

extern const struct handler lvol_store_handlers[];
