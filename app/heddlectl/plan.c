/* A transport cannot be deleted, so it stays. The rest goes with its bdev or its subsystem. */
#include "plan.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "command.h"

/* A method, the one that undoes it, and the parameter which that takes over. */
static const char *const undoings[][3] = {
	{ "bdev_aio_create", "bdev_aio_delete", "name" },
	{ "keyring_file_add_key", "keyring_file_remove_key", "name" },
	{ "nvmf_create_subsystem", "nvmf_delete_subsystem", "nqn" },
	{ "nvmf_discovery_add_referral", "nvmf_discovery_remove_referral", "address" },
};

void plan_add(struct plan *plan, const char *method, json_t *params)
{
	if (!plan->steps)
		plan->steps = json_array();
	if (json_array_append_new(plan->steps, json_pack("{s:s, s:o}", "method", method, "params", params)) <
	    0)
		plan->is_incomplete = true;
}

static void undo(struct client *client, const json_t *step)
{
	struct error error;

	for (size_t i = 0; i < ARRAY_SIZE(undoings); i++) {
		const char *const *undoing = undoings[i];
		json_t *value = json_object_get(json_object_get(step, "params"), undoing[2]);

		if (strcmp(undoing[0], param_string(step, "method")) == 0 &&
		    client_call(client, undoing[1], json_pack("{s:O}", undoing[2], value), NULL, &error) < 0)
			complain("cannot take back %s: %s", undoing[0], error.message);
	}
}

/* Keys go last, since one that a host names cannot be removed. */
static void undo_all(struct client *client, const json_t *steps, size_t count)
{
	for (int takes_keys = 0; takes_keys <= 1; takes_keys++) {
		for (size_t i = count; i-- > 0;) {
			const json_t *step = json_array_get(steps, i);

			if ((strcmp(param_string(step, "method"), "keyring_file_add_key") == 0) == takes_keys)
				undo(client, step);
		}
	}
}

static int run(const json_t *steps, struct client *client, struct error *error)
{
	for (size_t done = 0; done < json_array_size(steps); done++) {
		const json_t *step = json_array_get(steps, done);
		const char *method = param_string(step, "method");

		if (client_call(client, method, json_incref(json_object_get(step, "params")), NULL, error) ==
			    0 ||
		    (strcmp(method, "nvmf_create_transport") == 0 &&
		     strstr(error->message, "already exists")))
			continue;
		undo_all(client, steps, done);
		return error->code;
	}
	return 0;
}

int plan_finish(struct plan *plan, int result, struct client *client, struct error *error)
{
	if (result == 0 && plan->is_incomplete)
		result = error_set(error, -ENOMEM,
				   "cannot make the requests: no memory, or a name that is not UTF-8");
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
