/* What both `status` and `doctor` warn of. */
#pragma once

#include "client.h"

/* A new array of {warning, remedy, is_problem}. `space` is from heddle_get_space, or NULL. */
json_t *warnings_collect(struct client *client, const json_t *space);
