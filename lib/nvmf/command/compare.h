/* The Compare command. */
#pragma once

#include "nvmf/request.h"

extern const struct command_type compare_command;

/* For SMART: counts a comparison that ended with `status`, if it was carried out. */
void compare_count(const struct request *request, enum nvme_status status);
