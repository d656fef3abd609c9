/* The Copy command. */
#pragma once

#include "nvmf/request.h"

#define COPY_MAX_RANGES 128
#define COPY_MAX_RANGE_BLOCKS 65535
#define COPY_MAX_BLOCKS (1U << 18)

extern const struct command_type copy_command;
