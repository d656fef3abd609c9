/* The methods for the histograms of bdevs. */
#pragma once

#include "control/method.h"

extern const struct handler histogram_handlers[];
