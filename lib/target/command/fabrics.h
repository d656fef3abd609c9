/* Fabrics commands. */
#pragma once

#include "target/request.h"

/* NULL for a type that no controller has. */
const struct command_type *fabrics_command_type(uint8_t fctype);

extern const struct command_type connect_command;
extern const struct command_type property_get_command;
extern const struct command_type property_set_command;
