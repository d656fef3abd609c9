/* The methods for namespaces. */
#pragma once

#include "control/method.h"

extern const struct handler namespace_handlers[];
