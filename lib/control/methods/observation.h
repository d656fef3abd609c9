/* The methods for counters, incidents and tracing. */
#pragma once

#include "control/method.h"

extern const struct handler observation_handlers[];
