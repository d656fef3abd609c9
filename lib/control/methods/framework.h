/* The methods for the daemon itself. */
#pragma once

#include "control/method.h"

extern const struct handler framework_handlers[];
