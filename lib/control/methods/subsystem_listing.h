/* The methods for listing subsystems. */
#pragma once

#include "control/method.h"

extern const struct handler subsystem_listing_handlers[];
