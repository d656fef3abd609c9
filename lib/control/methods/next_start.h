/* The methods for settings that apply at the next start. */
#pragma once

#include "control/method.h"

extern const struct handler next_start_handlers[];
