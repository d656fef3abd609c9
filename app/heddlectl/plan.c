/* The calls are collected first, so that a slip in the last one sends none. */
#include "plan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "objects.h"
#include "undo.h"

void plan_add(struct plan *plan, const char *method, json_t *params)
{
	if (!plan->steps)
		plan->steps = json_array();
	if (json_array_append_new(plan->steps, json_pack("{s:s, s:o}", "method", method, "params", params)) <
	    0)
		plan->is_incomplete = true;
}

static int run(const json_t *steps, struct client *client, struct error *error)
{
	struct undo undo;
	int result = 0;

	if (undo_begin(&undo, client, NULL, error) < 0)
		return error->code;
	for (size_t i = 0; result == 0 && i < json_array_size(steps); i++) {
		const json_t *step = json_array_get(steps, i);
		const char *method = param_string(step, "method");

		result = undo_call(&undo, method, json_incref(json_object_get(step, "params")), error);
		if (result < 0 && strcmp(method, "nvmf_create_transport") == 0 &&
		    strstr(error->message, "already exists"))
			result = 0;
	}
	return undo_end(&undo, result);
}

int plan_finish(struct plan *plan, int result, struct client *client, struct error *error)
{
	if (result == 0 && plan->is_incomplete)
		result = error_set(error, -ENOMEM,
				   "cannot make the requests: no memory, or a name that is not UTF-8");
	objects_skip_examine(plan->steps);
	if (result == 0)
		result = run(plan->steps, client, error);
	json_decref(plan->steps);
	return result;
}

int plan_absolute_path(const char *path, char absolute[PATH_MAX], struct error *error)
{
	const char *slash = strrchr(path, '/');
	const char *name = slash ? slash + 1 : path;
	char directory[PATH_MAX];

	snprintf(directory, sizeof(directory), "%.*s.", (int)(name - path), path);
	if (!realpath(directory, absolute))
		return error_set_errno(error, -errno, "cannot find %s", path);

	size_t length = strcmp(absolute, "/") == 0 ? 0 : strlen(absolute);

	if (length + 1 + strlen(name) >= PATH_MAX)
		return error_set_errno(error, -ENAMETOOLONG, "%s", path);
	snprintf(absolute + length, PATH_MAX - length, "/%s", name);
	return 0;
}
