/* The methods for listeners. */
#pragma once

#include "control/method.h"
#include "nvmf/subsystem.h"

extern const struct handler listener_handlers[];

/* Its address, spelled as the client gave it. */
json_t *listeners_describe_address(const struct subsystem *subsystem, const struct listener *listener);
