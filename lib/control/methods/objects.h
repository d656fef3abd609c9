/* The methods that are about objects of any kind. */
#pragma once

#include "control/method.h"

extern const struct handler objects_handlers[];
