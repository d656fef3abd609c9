/* The methods for allowed hosts. */
#pragma once

#include "control/method.h"

extern const struct handler host_handlers[];
