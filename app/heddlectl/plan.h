/* Calls that belong together: if one fails, the earlier ones are taken back. */
#pragma once

#include <limits.h>

#include "client.h"

struct plan {
	json_t *steps;
	bool is_incomplete;
};

/* Takes over `params`. Creating a transport that exists will do. */
void plan_add(struct plan *plan, const char *method, json_t *params);

/* Runs it, unless `result` is a failure already, and frees it. */
int plan_finish(struct plan *plan, int result, struct client *client, struct error *error);

/* The path as the daemon must be told it. A last part that is a link, as in /dev/disk/by-id, stays one. */
int plan_absolute_path(const char *path, char absolute[PATH_MAX], struct error *error);
