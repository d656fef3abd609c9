/*
 * What a service finds becomes an ordinary saved attach. So a subsystem keeps its controller's name and its
 * namespaces' identity over a restart, in whatever order the log lists it then.
 */
#include "module/nvme/discovery_plan.h"

#include <stdio.h>

#include "control/methods/params.h"
#include "control/result.h"
#include "module/nvme/path.h"
#include "schema/json_memory.h"

struct plan {
	const json_t *service;
	const char *name;
	json_t *calls;
	json_t *saved;	     /* The transport strings of all saved paths, as keys. */
	json_t *listed;	     /* Those of the log. */
	json_t *controllers; /* The name of each subsystem's, by NQN. */
	json_t *reachable;   /* The names of the controllers with a path that is attached and listed. */
	unsigned int next_number;
};

static const json_t *path_params(const struct object *object)
{
	return object->handler->kind == &nvme_path_kind ? object_params(object) : NULL;
}

static const char *transport_of(const struct object *path)
{
	return strrchr(path->key, '\t') + 1;
}

static bool is_own(const struct plan *plan, const json_t *params)
{
	const char *service = method_string(schema_find("bdev_nvme_attach_controller"), params, "discovery");

	return service && strcmp(service, plan->name) == 0;
}

/* Deleting its last path would delete the namespaces on it, also from the saved state. */
static bool is_in_use(const json_t *path)
{
	const char *name = param_string(path, "name");
	char key[KEY_SIZE];

	for (const struct bdev *bdev = NULL; (bdev = nvme_provider.next_bdev(path, bdev));) {
		if (bdev->claim || dependency_next_on_bdev(bdev, NULL))
			return true;
	}
	list_for_each(struct dependency, dependency, dependencies_missing(), missing_link) {
		if (nvme_provider.key_of_missing(dependency->bdev_name, key) &&
		    strcmp(strchr(key, '\t') + 1, name) == 0)
			return true;
	}
	return false;
}

static void index_path(struct plan *plan, const struct object *path, const json_t *params)
{
	const char *name = param_string(params, "name");
	bool is_active = path->state == OBJECT_ACTIVE;

	/* A controller that its loss timeout has removed is attached again. */
	if (!is_own(plan, params) || !is_active || bdev_nvme_find(name) || is_in_use(params))
		json_object_set(plan->saved, transport_of(path), json_true());
	if (!is_own(plan, params) || !param_string(params, "subnqn"))
		return;
	json_object_set_new(plan->controllers, param_string(params, "subnqn"), json_string(name));
	if (is_active && json_object_get(plan->listed, transport_of(path)))
		json_object_set(plan->reachable, name, json_true());
}

static json_t *choose_controller(struct plan *plan, const char *subnqn)
{
	char name[BDEV_NAME_SIZE];

	if (!json_object_get(plan->controllers, subnqn)) {
		do
			snprintf(name, sizeof(name), "%s%u", plan->name, plan->next_number++);
		while (nvme_next_path(name, NULL) || bdev_nvme_find(name));
		json_object_set_new(plan->controllers, subnqn, json_string(name));
	}
	return json_object_get(plan->controllers, subnqn);
}

static void add_call(struct plan *plan, const struct method *method, json_t *params)
{
	json_array_append_new(plan->calls, json_pack("{s:s, s:o}", "method", method->name, "params", params));
}

static void plan_attach(struct plan *plan, const struct nvme_transport_id *id)
{
	static const char *const inherited[] = { "hostnqn", "ctrlr_loss_timeout_sec", "reconnect_delay_sec",
						 "fast_io_fail_timeout_sec" };
	char transport[NVME_TRANSPORT_TEXT_SIZE];

	nvme_transport_id_format(transport, id);
	if (json_object_get(plan->saved, transport))
		return;

	json_t *params = address_to_json(&id->address);

	json_object_set(plan->saved, transport, json_true());
	json_object_set(params, "name", choose_controller(plan, id->subnqn));
	put_string(params, "subnqn", id->subnqn);
	put_string(params, "discovery", plan->name);
	for (size_t i = 0; i < ARRAY_SIZE(inherited); i++) {
		if (json_object_get(plan->service, inherited[i]))
			json_object_set(params, inherited[i], json_object_get(plan->service, inherited[i]));
	}
	add_call(plan, schema_find("bdev_nvme_attach_controller"), params);
}

static void plan_detach(struct plan *plan, const json_t *saved)
{
	static const char *const address[] = { "name", "trtype", "adrfam", "traddr", "trsvcid", "subnqn" };
	json_t *params = json_object();

	for (size_t i = 0; i < ARRAY_SIZE(address); i++) {
		if (json_object_get(saved, address[i]))
			json_object_set(params, address[i], json_object_get(saved, address[i]));
	}
	add_call(plan, schema_find("bdev_nvme_detach_controller"), params);
}

/* A service has no key to give. */
static bool is_usable(const struct discovery_entry *entry)
{
	return entry->type == HEDDLE_DISCOVERY_SUBSYSTEM && !entry->requires_tls && entry->id.subnqn[0];
}

static void make_plan(struct plan *plan, const struct discovery_log *log)
{
	char transport[NVME_TRANSPORT_TEXT_SIZE];

	for (size_t i = 0; log && i < log->count; i++) {
		nvme_transport_id_format(transport, &log->entries[i].id);
		json_object_set(plan->listed, transport, json_true());
	}
	object_for_each(object, STAGE_BDEV) {
		if (path_params(object))
			index_path(plan, object, path_params(object));
	}
	for (size_t i = 0; log && i < log->count; i++) {
		if (is_usable(&log->entries[i]))
			plan_attach(plan, &log->entries[i].id);
	}
	object_for_each(object, STAGE_BDEV) {
		const json_t *params = path_params(object);

		if (is_own(plan, params) && !json_object_get(plan->listed, transport_of(object)) &&
		    (!log || json_object_get(plan->reachable, param_string(params, "name")) ||
		     !is_in_use(params)))
			plan_detach(plan, params);
	}
}

json_t *discovery_plan(const json_t *service, const struct discovery_log *log)
{
	unsigned int failures = json_memory_failures();
	struct plan plan = { service,	    param_string(service, "name"),
			     json_array(),  json_object(),
			     json_object(), json_object(),
			     json_object(), 0 };

	make_plan(&plan, log);
	json_decref(plan.saved);
	json_decref(plan.listed);
	json_decref(plan.controllers);
	json_decref(plan.reachable);
	if (failures == json_memory_failures())
		return plan.calls;
	json_decref(plan.calls);
	return NULL;
}
