/* The methods for the statistics of bdevs. */
#pragma once

#include "control/method.h"

extern const struct handler iostat_handlers[];
