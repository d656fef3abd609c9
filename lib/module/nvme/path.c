/* A controller in the configuration. Each path is an object of its own, below the controller's name. */
#include "module/nvme/path.h"

#include <stdio.h>
#include <string.h>

#include "module/nvme/remote.h"
#include "schema/nvme.h"
#include "util/text.h"

#define CONTROLLER "controller\t"

const char nvme_names_a_bdev;

static const char *controller_key(const char *name, char key[KEY_SIZE])
{
	snprintf(key, KEY_SIZE, CONTROLLER "%s", name);
	return key;
}

static struct bdev *next_bdev(const json_t *saved, const struct bdev *previous)
{
	const char *name = param_string(saved, "name");
	const struct bdev_nvme *nvme = name ? bdev_nvme_find(name) : NULL;

	if (!nvme)
		return NULL;

	struct bdev *bdev = previous ? bdev_next(previous) : bdev_first();

	while (bdev && bdev_nvme_of(bdev, NULL) != nvme)
		bdev = bdev_next(bdev);
	return bdev;
}

static bool key_of_bdev(const struct bdev *bdev, char key[KEY_SIZE])
{
	const struct bdev_nvme *nvme = bdev_nvme_of(bdev, NULL);

	if (nvme)
		controller_key(nvme->name, key);
	return nvme != NULL;
}

/* A saved controller will name the bdev of each namespace NAMEnNSID. */
static bool key_of_missing(const char *bdev_name, char key[KEY_SIZE])
{
	char controller[KEY_SIZE];
	uint32_t nsid;
	size_t length = schema_nvme_split_bdev_name(bdev_name, &nsid);

	snprintf(controller, sizeof(controller), CONTROLLER "%.*s", (int)length, bdev_name);
	if (length == 0 || !object_next_child(controller, NULL))
		return false;
	text_copy(key, KEY_SIZE, controller);
	return true;
}

struct bdev_nvme *nvme_controller_of_name(const char *bdev_name, uint32_t *nsid)
{
	char controller[BDEV_NAME_SIZE];
	size_t length = schema_nvme_split_bdev_name(bdev_name, nsid);

	text_copy(controller, MIN(length + 1, sizeof(controller)), bdev_name);
	return length ? bdev_nvme_find(controller) : NULL;
}

static int explain_missing(const char *bdev_name, struct error *error)
{
	uint32_t nsid;
	const struct bdev_nvme *nvme = nvme_controller_of_name(bdev_name, &nsid);

	return nvme ? nvme_remote_check(nvme, nsid, error) : 0;
}

const struct bdev_provider nvme_provider = { next_bdev, key_of_bdev, key_of_missing };

int nvme_read_path(const json_t *params, struct nvme_transport_id *id, struct error *error)
{
	char text[SCHEMA_NVME_TRANSPORT_SIZE];

	if (schema_nvme_transport(params, text, error) < 0 || nvme_transport_id_parse(id, text, error) < 0)
		return error->code;
	if (id->address.trtype == NVME_TRTYPE_PCIE)
		*id = (struct nvme_transport_id){ .address = id->address };
	else if (param_string(params, "subnqn"))
		text_copy(id->subnqn, sizeof(id->subnqn), param_string(params, "subnqn"));
	return 0;
}

int nvme_read_transport(const json_t *params, char text[HEDDLE_TRANSPORT_SIZE], struct error *error)
{
	struct nvme_transport_id id;

	if (nvme_read_path(params, &id, error) < 0)
		return error->code;
	nvme_transport_id_format(text, &id);
	return 0;
}

static int set_path_key(struct call *call)
{
	char transport[HEDDLE_TRANSPORT_SIZE];

	if (nvme_read_transport(call->params, transport, &call->error) < 0)
		return call->error.code;
	return call_set_key(call, CONTROLLER "%s\tpath\t%s", call_string(call, "name"), transport);
}

const struct object *nvme_next_path(const char *name, const struct object *previous)
{
	char key[KEY_SIZE];
	const struct object *path = object_next_child(controller_key(name, key), previous);

	while (path && (path->handler->kind != &nvme_path_kind || !path->entry))
		path = object_next_child(key, path);
	return path;
}

void nvme_change_paths(struct call *call, const char *name, const char *parameter, json_t *value)
{
	json_object_set(call->saved, parameter, value);
	for (const struct object *path = NULL; (path = nvme_next_path(name, path));) {
		json_t *entry = json_deep_copy(path->entry);

		json_object_set(json_object_get(entry, "params"), parameter, value);
		json_object_set_new(call->changes, path->key, entry);
	}
}

/* What the call leaves out matches anything. */
static bool path_matches(const json_t *saved, json_t *params)
{
	json_t *merged = json_deep_copy(saved);
	char wanted[HEDDLE_TRANSPORT_SIZE];
	char own[HEDDLE_TRANSPORT_SIZE];
	struct error error;
	bool matches = json_object_update(merged, params) == 0 &&
		       nvme_read_transport(merged, wanted, &error) == 0 &&
		       nvme_read_transport(saved, own, &error) == 0 && strcmp(wanted, own) == 0;

	json_decref(merged);
	return matches;
}

/* A detach deletes the whole controller, unless its parameters match only some of the paths. */
static int make_detach_key(struct call *call)
{
	const char *name = call_string(call, "name");
	const json_t *wanted = NULL;
	unsigned int paths = 0;
	unsigned int matches = 0;

	for (const struct object *path = NULL; (path = nvme_next_path(name, path));) {
		const json_t *saved = object_params(path);

		paths++;
		if (path_matches(saved, call->params)) {
			wanted = saved;
			matches++;
		}
	}
	if (matches == paths)
		return call_set_key(call, CONTROLLER "%s", name);
	if (matches != 1)
		return error_set(
			&call->error, matches ? -EINVAL : -ENXIO,
			"controller '%s' has %u such paths; name one as bdev_nvme_get_controllers lists it",
			name, matches);
	if (json_object_update(call->params, (json_t *)wanted) < 0)
		return error_set_errno(&call->error, -ENOMEM, "cannot detach");
	return set_path_key(call);
}

/* A change of the controller uses the key of one path, an active one if there is any. */
static int make_any_path_key(struct call *call)
{
	const struct object *found = NULL;
	char name[BDEV_NAME_SIZE];
	char key[KEY_SIZE];
	uint32_t nsid;

	text_copy(name, sizeof(name), call_string(call, "name"));
	if (call->handler->context == &nvme_names_a_bdev)
		name[schema_nvme_split_bdev_name(name, &nsid)] = '\0';
	for (const struct object *path = NULL; (path = nvme_next_path(name, path));) {
		if (!found || found->state != OBJECT_ACTIVE)
			found = path;
	}
	/* Its attach is still being saved, and the change waits for that. */
	if (!found)
		found = object_next_child(controller_key(name, key), NULL);
	return found ? call_set_key(call, "%s", found->key) : call_set_key(call, CONTROLLER "%s", name);
}

static int make_path_key(struct call *call)
{
	if (call->handler->effect == EFFECT_CHANGE)
		return make_any_path_key(call);
	return call->handler->effect == EFFECT_DELETE ? make_detach_key(call) : set_path_key(call);
}

static int destroy_path(struct call *call)
{
	struct bdev_nvme *nvme = bdev_nvme_find(call_string(call, "name"));
	const char *transport = call->key + key_root_length(call->key);

	if (!nvme ||
	    (*transport && heddle_path_remove(nvme->handle, strrchr(transport, '\t') + 1, NULL) != -EBUSY))
		return 0;
	bdev_nvme_detach(nvme, call_done, call);
	return CALL_ASYNC;
}

const struct object_kind nvme_path_kind = {
	.section = "bdev",
	.stage = STAGE_BDEV,
	.make_key = make_path_key,
	.destroy = destroy_path,
	.provider = &nvme_provider,
	.explain_missing = explain_missing,
	.has_no_parent = true,
};

int nvme_lookup_controller(struct call *call, int code, struct bdev_nvme **nvme)
{
	const char *name = call_string(call, "name");

	*nvme = bdev_nvme_find(name);
	return *nvme ? 0
		     : error_set(&call->error, code,
				 "controller '%s' is not attached; bdev_nvme_get_controllers lists them",
				 name);
}
