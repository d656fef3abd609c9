/* The methods for NVMe controllers: their table, and listing, resets and settings. */
#include <stdio.h>
#include <string.h>

#include "control/methods/keyring.h"
#include "control/methods/params.h"
#include "control/methods/stats.h"
#include "control/module.h"
#include "control/owner.h"
#include "module/nvme/accept.h"
#include "module/nvme/attach.h"
#include "module/nvme/discovery.h"
#include "module/nvme/health.h"
#include "module/nvme/listing.h"
#include "module/nvme/path.h"
#include "reactor/runtime.h"
#include "schema/nvme.h"

#define OPTIONS_KEY "setting\tbdev_nvme_set_options"

static int get_controllers(struct call *call)
{
	struct bdev_nvme *nvme = NULL;

	if (call_string(call, "name"))
		return nvme_lookup_controller(call, -EINVAL, &nvme) < 0
			       ? call->error.code
			       : call_return(call, json_pack("[o]", nvme_describe_controller(nvme)));
	call_return(call, json_array());
	while ((nvme = bdev_nvme_next(nvme)))
		json_array_append_new(call->result, nvme_describe_controller(nvme));
	return 0;
}

static int get_io_paths(struct call *call)
{
	const char *name = call_string(call, "name");
	json_t *paths = json_array();
	json_t *groups = json_array();

	for (const struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev)) {
		if (bdev_nvme_of(bdev, NULL) && (!name || strcmp(name, bdev->name) == 0))
			nvme_add_io_paths(paths, bdev);
	}
	for (unsigned int i = 0; i < runtime_reactor_count(); i++)
		json_array_append_new(groups,
				      json_pack("{s:o, s:O}", "thread", stats_thread_name(runtime_reactor(i)),
						"io_paths", paths));
	json_decref(paths);
	return call_return(call, json_pack("{s:o}", "poll_groups", groups));
}

static void cancel_operation(struct call *call)
{
	bdev_nvme_stop_waiting(call);
}

static int reset(struct call *call)
{
	struct bdev_nvme *nvme;

	if (nvme_lookup_controller(call, -ENODEV, &nvme) < 0)
		return call->error.code;
	call->cancel = cancel_operation;
	return call_async(bdev_nvme_reset(nvme, call_done, call, &call->error));
}

/* The names are saved in each attach, so that a restart never tries the old keys. */
static int check_keys(struct call *call)
{
	const char *name = call_string(call, "name");

	for (const struct object *path = NULL; (path = nvme_next_path(name, path));) {
		const json_t *saved = object_params(path);

		if (strcmp(param_string(saved, "trtype"), "PCIe") == 0)
			continue;

		json_t *entry = json_deep_copy(path->entry);

		keys_replace(json_object_get(entry, "params"), call->params);
		json_object_set_new(call->changes, path->key, entry);
		if (strcmp(path->key, call->key) == 0)
			keys_replace(call->saved, call->params);
	}
	if (json_object_size(call->changes) == 0)
		return error_set(&call->error, -EINVAL, "PCIe has no authentication");
	return keys_read(call, NULL);
}

static int set_keys(struct call *call)
{
	struct key_texts keys = { 0 };
	struct bdev_nvme *nvme;
	int result =
		nvme_lookup_controller(call, -ENODEV, &nvme) < 0 ? call->error.code : keys_read(call, &keys);

	if (result == 0)
		result = bdev_nvme_set_keys(nvme, keys.dhchap_key, keys.dhchap_ctrlr_key, call_done, call,
					    &call->error);
	call->cancel = cancel_operation;
	explicit_bzero(&keys, sizeof(keys));
	return call_async(result);
}

static int make_options_key(struct call *call)
{
	return call_set_key(call, OPTIONS_KEY);
}

/* Otherwise a controller would run with other options after a restart than before it. */
static int check_options(struct call *call)
{
	unsigned int hashes;
	unsigned int groups;

	if (keys_read_algorithms(call->params, &hashes, &groups, &call->error) < 0)
		return call->error.code;
	if (!bdev_nvme_next(NULL) || json_equal(call->saved, object_saved_params(OPTIONS_KEY)))
		return 0;
	return error_set(&call->error, -EPERM,
			 "the options can be changed only while no controller is attached");
}

static int make_policy_key(struct call *call)
{
	const char *name = param_resolve_bdev(call->params, "name");
	uint32_t nsid;

	return call_set_key(call, "policy\t%.*s", (int)schema_nvme_split_bdev_name(name, &nsid), name);
}

static const json_t *policy_bdev(const json_t *params)
{
	return json_object_get(params, "name");
}

static int check_policy(struct call *call)
{
	const char *name = param_string(call->saved, "name");
	const struct object *owner = owner_find(name);

	if (!owner || owner->handler->kind != &nvme_path_kind)
		return error_set(&call->error, -ENODEV, "bdev '%s' is not an NVMe bdev", name);
	if (!call_string(call, "selector"))
		json_object_del(call->saved, "selector");
	return 0;
}

static int set_policy(struct call *call)
{
	enum heddle_policy policy = HEDDLE_POLICY_ACTIVE_PASSIVE;
	struct bdev *bdev;

	if (bdev_lookup(param_string(call->saved, "name"), &bdev, &call->error) < 0)
		return call->error.code;
	schema_nvme_policy(call->saved, &policy);
	if (bdev_nvme_of(bdev, NULL))
		bdev_nvme_set_policy(bdev_nvme_of(bdev, NULL), policy);
	return 0;
}

static const struct object_kind options_kind = { "bdev", STAGE_SETTING, .make_key = make_options_key };
static const struct object_kind policy_kind = { "bdev", STAGE_BDEV_SETTING, .make_key = make_policy_key,
						.bases = policy_bdev };

static const struct handler handlers[] = {
	{ "bdev_nvme_attach_controller", EFFECT_CREATE, &nvme_path_kind, .check = nvme_check_attach,
	  .run = nvme_attach, .dry_run = nvme_dry_run_attach, .awaits_examine = true },
	{ "heddle_accept_ssd", EFFECT_CHANGE, &nvme_path_kind, .check = nvme_check_accept_ssd },
	{ "heddle_accept_namespace", EFFECT_CHANGE, &nvme_path_kind, .check = nvme_check_accept_namespace,
	  .run = nvme_accept_namespace, .context = &nvme_names_a_bdev },
	{ "bdev_nvme_detach_controller", EFFECT_DELETE, .kind = &nvme_path_kind },
	{ "bdev_nvme_get_controllers", .run = get_controllers },
	{ "bdev_nvme_get_io_paths", .run = get_io_paths },
	{ "bdev_nvme_get_controller_health_info", .run = nvme_get_health },
	{ "bdev_nvme_reset_controller", .run = reset },
	{ "bdev_nvme_set_keys", EFFECT_CHANGE, &nvme_path_kind, .check = check_keys, .run = set_keys },
	{ "bdev_nvme_set_multipath_policy", EFFECT_SET, &policy_kind, .check = check_policy,
	  .run = set_policy },
	{ "bdev_nvme_set_options", EFFECT_SET, &options_kind, .check = check_options },
	{ 0 },
};

/* No call could change the configuration during the upgrade. */
static void upgrade_ended(void)
{
	for (struct bdev_nvme *nvme = NULL, *next = bdev_nvme_next(NULL); (nvme = next);) {
		next = bdev_nvme_next(nvme);
		bdev_nvme_update_bdevs(nvme);
	}
}

static void shut_down(void)
{
	nvme_discovery_end_all();
	bdev_nvme_detach_all();
}

struct module module_nvme = { .handlers = handlers,
			      .more_handlers =
				      (const struct handler *const[]){ nvme_discovery_handlers, NULL },
			      .provider = &nvme_provider,
			      .upgrade_ended = upgrade_ended,
			      .shut_down = shut_down };
