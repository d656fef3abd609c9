/* The methods for NVMe controllers. Each path is an object of its own, below the controller's name. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "control/bdev_kind.h"
#include "control/commit.h"
#include "control/methods/keyring.h"
#include "control/methods/params.h"
#include "control/methods/setting.h"
#include "control/module.h"
#include "control/owner.h"
#include "control/phase.h"
#include "control/result.h"
#include "host/transport/table.h"
#include "module/nvme/listing.h"
#include "schema/nvme.h"
#include "util/defaults.h"
#include "util/text.h"

#define CONTROLLER "controller\t"
#define OPTIONS_KEY "setting\tbdev_nvme_set_options"

/* A dry run does not know a controller's namespaces, so it creates this many placeholders. */
#define PLACEHOLDERS 128

static const struct object_kind path_kind;

/* Names and paths */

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

static const struct bdev_provider provider = { next_bdev, key_of_bdev, key_of_missing };

static int read_path(const json_t *params, struct nvme_transport_id *id, struct error *error)
{
	char text[SCHEMA_NVME_TRANSPORT_SIZE];

	if (schema_nvme_transport(params, text, error) < 0 || nvme_transport_id_parse(id, text, error) < 0)
		return error->code;
	if (id->address.trtype == NVME_TRTYPE_PCIE)
		*id = (struct nvme_transport_id){ .address = id->address };
	return 0;
}

static int read_transport(const json_t *params, char text[HEDDLE_TRANSPORT_SIZE], struct error *error)
{
	struct nvme_transport_id id;

	if (read_path(params, &id, error) < 0)
		return error->code;
	id.hostnqn[0] = '\0';
	nvme_transport_id_format(text, &id);
	return 0;
}

static int set_path_key(struct call *call)
{
	char transport[HEDDLE_TRANSPORT_SIZE];

	if (read_transport(call->params, transport, &call->error) < 0)
		return call->error.code;
	return call_set_key(call, CONTROLLER "%s\tpath\t%s", call_string(call, "name"), transport);
}

/* The saved paths of a controller, in the order of creation. `previous` is NULL for the first. */
static const struct object *next_path(const char *name, const struct object *previous)
{
	char key[KEY_SIZE];
	const struct object *path = object_next_child(controller_key(name, key), previous);

	while (path && (path->handler->kind != &path_kind || !path->entry))
		path = object_next_child(key, path);
	return path;
}

/* What the call leaves out matches anything. */
static bool path_matches(const json_t *saved, json_t *params)
{
	json_t *merged = json_deep_copy(saved);
	char wanted[HEDDLE_TRANSPORT_SIZE];
	char own[HEDDLE_TRANSPORT_SIZE];
	struct error error;
	bool matches = json_object_update(merged, params) == 0 &&
		       read_transport(merged, wanted, &error) == 0 &&
		       read_transport(saved, own, &error) == 0 && strcmp(wanted, own) == 0;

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

	for (const struct object *path = NULL; (path = next_path(name, path));) {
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
	const char *name = call_string(call, "name");
	const struct object *found = NULL;

	for (const struct object *path = NULL; (path = next_path(name, path));) {
		if (!found || found->state != OBJECT_ACTIVE)
			found = path;
	}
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

/* Attaching */

static int check_attach(struct call *call)
{
	const char *name = call_string(call, "name");
	const char *multipath = call_string(call, "multipath");

	for (const struct object *path = NULL; (path = next_path(name, path));) {
		const json_t *other = strcmp(path->key, call->key) != 0 ? object_params(path) : NULL;
		const json_t *ours = json_object_get(call->params, "hostnqn");
		const json_t *theirs = json_object_get(other, "hostnqn");

		if (other && multipath && strcmp(multipath, "disable") == 0)
			return error_set(
				&call->error, -EALREADY,
				"controller '%s' exists, and multipath is disable; choose another name",
				name);
		if (other && (ours || theirs) && !json_equal(ours, theirs))
			return error_set(&call->error, -EINVAL,
					 "every path of controller '%s' must have the same hostnqn", name);
	}
	return keys_read(call, NULL);
}

/*
 * A backend that is given up takes its namespaces from the hosts, so that happens only after a time that the
 * user has named. With 0, I/O fails at once and the path is still tried, as in SPDK.
 */
static struct heddle_connect_options connect_options(const json_t *params)
{
	struct heddle_connect_options options = { 0 };
	bool is_local = strcmp(param_string(params, "trtype"), "PCIe") == 0;

	schema_nvme_options(object_saved_params(OPTIONS_KEY), params, &options);
	schema_nvme_sockets(settings_for_sockets(), &options);
	if (options.loss_timeout_ms != 0)
		return options;
	if (!options.fast_fail_timeout_ms)
		options.fast_fail_timeout_ms = options.flags & HEDDLE_CONNECT_NO_RECONNECT && !is_local
						       ? 1
						       : BDEV_NVME_DEFAULT_FAST_FAIL_SEC * 1000;
	options.flags &= ~HEDDLE_CONNECT_NO_RECONNECT;
	options.loss_timeout_ms = HEDDLE_FOREVER;
	return options;
}

/* From what is saved, so that the order in which paths are restored does not matter. */
static void apply_policy(struct bdev_nvme *nvme, const json_t *attach_params)
{
	enum heddle_policy policy = HEDDLE_POLICY_ACTIVE_PASSIVE;
	char key[KEY_SIZE];

	schema_nvme_policy(json_object_get(object_saved_params(OPTIONS_KEY), "multipath_opts"), &policy);
	schema_nvme_policy(json_object_get(attach_params, "multipath_opts"), &policy);
	for (const struct object *path = NULL; (path = next_path(nvme->name, path));)
		schema_nvme_policy(json_object_get(object_params(path), "multipath_opts"), &policy);
	snprintf(key, sizeof(key), "policy\t%s", nvme->name);
	schema_nvme_policy(object_saved_params(key), &policy);
	bdev_nvme_set_policy(nvme, policy);
}

/* The strings of an attach's options that are not among its parameters. */
struct security {
	struct key_texts keys;
	char digests[SCHEMA_LIST_SIZE];
	char dhgroups[SCHEMA_LIST_SIZE];
};

static int add_security(struct call *call, struct heddle_connect_options *options)
{
	struct security *security = call->context = calloc(1, sizeof(*security));

	if (!security)
		return error_set_errno(&call->error, -ENOMEM, "cannot attach");
	options->dhchap_key = security->keys.dhchap_key;
	options->dhchap_ctrlr_key = security->keys.dhchap_ctrlr_key;
	options->psk = security->keys.psk;
	options->dhchap_digests = security->digests;
	options->dhchap_dhgroups = security->dhgroups;
	if (param_join(object_saved_params(OPTIONS_KEY), "dhchap_digests", security->digests, &call->error) <
		    0 ||
	    param_join(object_saved_params(OPTIONS_KEY), "dhchap_dhgroups", security->dhgroups,
		       &call->error) < 0)
		return call->error.code;
	return keys_read(call, &security->keys);
}

static void drop_security(struct call *call)
{
	if (call->context)
		explicit_bzero(call->context, sizeof(struct security));
	free(call->context);
	call->context = NULL;
}

/* By the bit of enum bdev_nvme_id. */
static const char *const id_names[] = { "uuid", "nguid", "eui64", "serial" };

static int read_duplicates(const json_t *array, struct bdev_nvme_duplicates *list, struct error *error)
{
	for (size_t i = 0; i < json_array_size(array); i++) {
		const json_t *entry = json_array_get(array, i);
		unsigned int ids = 0;

		for (size_t bit = 0; bit < ARRAY_SIZE(id_names); bit++)
			ids |= (unsigned int)param_boolean(entry, id_names[bit], false) << bit;
		if (bdev_nvme_duplicates_add(list, (uint32_t)param_number(entry, "nsid", 0), ids) < 0)
			return error_set_errno(error, -ENOMEM, "cannot attach");
	}
	return 0;
}

/* With each path, since any may be the first to be restored. */
static void save_duplicates(json_t *saved, const struct bdev_nvme_duplicates *list)
{
	if (list->count == 0)
		return;

	json_t *array = json_array();

	for (size_t i = 0; i < list->count; i++) {
		json_t *entry = json_pack("{s:I}", "nsid", (json_int_t)list->entries[i].nsid);

		for (size_t bit = 0; bit < ARRAY_SIZE(id_names); bit++) {
			if (list->entries[i].ids & 1U << bit)
				json_object_set_new(entry, id_names[bit], json_true());
		}
		json_array_append_new(array, entry);
	}
	json_object_set_new(saved, "duplicate_ids", array);
}

static bool is_ssd(const json_t *params)
{
	return strcmp(param_string(params, "trtype"), "PCIe") == 0;
}

/* A PCI address may lead to another SSD after a boot. A target is named by its NQN, and needs no check. */
static int check_serial(struct call *call, const struct bdev_nvme *nvme)
{
	struct heddle_controller_info info = { .size = sizeof(info) };
	const char *saved = call_string(call, "serial_number");
	char found[4 * sizeof(info.serial)];

	if (!is_ssd(call->params))
		return 0;
	heddle_controller_get_info(nvme->handle, &info);
	text_escape(found, sizeof(found), info.serial);
	if (!saved)
		put_string(call->saved, "serial_number", found);
	if (!saved || strcmp(saved, found) == 0)
		return 0;
	error_format(&call->error, -EMEDIUMTYPE,
		     "%s is another SSD: its serial number was '%s' and is now '%s'",
		     call_string(call, "traddr"), saved, found);
	if (!call->is_restoring)
		return error_set(&call->error, -EMEDIUMTYPE, "%s. To serve it, leave out 'serial_number'",
				 call->error.message);
	return error_set(&call->error, -EMEDIUMTYPE,
			 "%s. To serve it, run: heddlectl heddle_accept_ssd '%s' '%s'", call->error.message,
			 nvme->name, found);
}

static void refused_ssd_detached(void *context, const struct error *error)
{
	call_done(context, &((struct call *)context)->error);
}

static void refuse_ssd(struct call *call, struct bdev_nvme *nvme)
{
	if (heddle_path_remove(nvme->handle, strrchr(call->key, '\t') + 1, NULL) == -EBUSY)
		bdev_nvme_detach(nvme, refused_ssd_detached, call);
	else
		call_done(call, &call->error);
}

static void attached(void *context, const struct error *error)
{
	struct call *call = context;
	struct bdev_nvme *nvme = error ? NULL : bdev_nvme_find(call_string(call, "name"));
	bool lacks_serial = is_ssd(call->params) && !call_string(call, "serial_number");

	drop_security(call);
	if (nvme && check_serial(call, nvme) < 0) {
		refuse_ssd(call, nvme);
		return;
	}
	if (nvme) {
		apply_policy(nvme, call->params);
		save_duplicates(call->saved, &nvme->duplicates);
		if (nvme->allows_write_cache) /* Any path may be the first to be restored. */
			json_object_set_new(call->saved, "write_cache", json_true());
		call_return(call, json_array());
		for (const struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev)) {
			if (bdev_nvme_of(bdev, NULL) == nvme)
				json_array_append_new(call->result, json_string(bdev->name));
		}
	}
	if (nvme && call->is_restoring && lacks_serial)
		commit_restored(call);
	else
		call_done(call, error);
}

static void cancel_attach(struct call *call)
{
	bdev_nvme_cancel(call_string(call, "name"));
}

static int check_device(struct call *call)
{
	struct nvme_transport_id id = { 0 };

	if (read_path(call->params, &id, &call->error) < 0)
		return call->error.code;
	return id.address.trtype == NVME_TRTYPE_PCIE ? phase_check_pci(id.address.traddr, &call->error) : 0;
}

static int check_write_cache(struct call *call)
{
	const struct bdev_nvme *nvme = bdev_nvme_find(call_string(call, "name"));
	const json_t *given = json_object_get(call->params, "write_cache");

	if (!nvme || !given || json_is_true(given) == nvme->allows_write_cache)
		return 0;
	return error_set(
		&call->error, -EINVAL,
		"controller '%s' has write_cache %s, which holds for all of its paths; leave it out, "
		"or detach the controller first",
		nvme->name, nvme->allows_write_cache ? "on" : "off");
}

/* A restore looks for no duplicates: its order varies, and must not decide which SSD has an identifier. */
static int start_attach(struct call *call, const char *transport,
			const struct heddle_connect_options *options)
{
	const json_t *given = json_object_get(call->params, "duplicate_ids");
	struct bdev_nvme_duplicates duplicates = { 0 };
	int result = read_duplicates(given, &duplicates, &call->error);

	if (result == 0)
		result = bdev_nvme_attach(call_string(call, "name"), transport, options,
					  given || call->is_restoring ? &duplicates : NULL,
					  call_boolean(call, "write_cache"), attached, call, &call->error);
	free(duplicates.entries);
	return result;
}

static int attach(struct call *call)
{
	struct heddle_connect_options options = connect_options(call->params);
	char transport[HEDDLE_TRANSPORT_SIZE];

	if (check_device(call) < 0 || check_write_cache(call) < 0)
		return call->error.code;
	if (read_transport(call->params, transport, &call->error) < 0 || add_security(call, &options) < 0 ||
	    start_attach(call, transport, &options) < 0) {
		drop_security(call);
		return call->error.code;
	}
	call->cancel = cancel_attach;
	return CALL_ASYNC;
}

static int dry_run_attach(struct call *call)
{
	char name[BDEV_NAME_SIZE];
	enum nvme_trtype trtype;

	if (nvme_trtype_parse(&trtype, call_string(call, "trtype"), &call->error) < 0 ||
	    !host_transport_find(trtype, &call->error))
		return call->error.code;
	for (unsigned int nsid = 1; nsid <= PLACEHOLDERS; nsid++) {
		snprintf(name, sizeof(name), "%sn%u", call_string(call, "name"), nsid);
		if (!bdev_find(name) && bdev_create_placeholder(name, 512, NULL, &call->error) < 0)
			return call->error.code;
	}
	return 0;
}

/* Listing, resets and settings */

static int lookup_controller(struct call *call, int code, struct bdev_nvme **nvme)
{
	const char *name = call_string(call, "name");

	*nvme = bdev_nvme_find(name);
	return *nvme ? 0
		     : error_set(&call->error, code,
				 "controller '%s' is not attached; bdev_nvme_get_controllers lists them",
				 name);
}

static int get_controllers(struct call *call)
{
	struct bdev_nvme *nvme = NULL;

	if (call_string(call, "name"))
		return lookup_controller(call, -EINVAL, &nvme) < 0
			       ? call->error.code
			       : call_return(call, json_pack("[o]", nvme_describe_controller(nvme)));
	call_return(call, json_array());
	while ((nvme = bdev_nvme_next(nvme)))
		json_array_append_new(call->result, nvme_describe_controller(nvme));
	return 0;
}

static void cancel_operation(struct call *call)
{
	bdev_nvme_stop_waiting(call);
}

static int reset(struct call *call)
{
	struct bdev_nvme *nvme;

	if (lookup_controller(call, -ENODEV, &nvme) < 0)
		return call->error.code;
	call->cancel = cancel_operation;
	return call_async(bdev_nvme_reset(nvme, call_done, call, &call->error));
}

/* The names are saved in each attach, so that a restart never tries the old keys. */
static int check_keys(struct call *call)
{
	const char *name = call_string(call, "name");

	for (const struct object *path = NULL; (path = next_path(name, path));) {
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
	int result = lookup_controller(call, -ENODEV, &nvme) < 0 ? call->error.code : keys_read(call, &keys);

	if (result == 0)
		result = bdev_nvme_set_keys(nvme, keys.dhchap_key, keys.dhchap_ctrlr_key, call_done, call,
					    &call->error);
	call->cancel = cancel_operation;
	explicit_bzero(&keys, sizeof(keys));
	return call_async(result);
}

/* The key is that of an active path, if there is any. */
static int check_accept(struct call *call)
{
	const char *name = call_string(call, "name");

	if (!is_ssd(call->saved) || object_find(call->key)->state == OBJECT_ACTIVE)
		return error_set(&call->error, -EINVAL, "controller '%s' is no SSD that is pending", name);
	put_string(call->saved, "serial_number", call_string(call, "serial_number"));
	for (const struct object *path = NULL; (path = next_path(name, path));) {
		json_t *entry = json_deep_copy(path->entry);

		put_string(json_object_get(entry, "params"), "serial_number",
			   call_string(call, "serial_number"));
		json_object_set_new(call->changes, path->key, entry);
	}
	return 0;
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

	if (!owner || owner->handler->kind != &path_kind)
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

static const struct object_kind path_kind = {
	.section = "bdev",
	.stage = STAGE_BDEV,
	.make_key = make_path_key,
	.destroy = destroy_path,
	.provider = &provider,
	.has_no_parent = true,
};
static const struct object_kind options_kind = { "bdev", STAGE_SETTING, .make_key = make_options_key };
static const struct object_kind policy_kind = { "bdev", STAGE_BDEV_SETTING, .make_key = make_policy_key,
						.bases = policy_bdev };

static const struct handler handlers[] = {
	{ "bdev_nvme_attach_controller", EFFECT_CREATE, &path_kind, .check = check_attach, .run = attach,
	  .dry_run = dry_run_attach },
	{ "heddle_accept_ssd", EFFECT_CHANGE, &path_kind, .check = check_accept },
	{ "bdev_nvme_detach_controller", EFFECT_DELETE, .kind = &path_kind },
	{ "bdev_nvme_get_controllers", .run = get_controllers },
	{ "bdev_nvme_reset_controller", .run = reset },
	{ "bdev_nvme_set_keys", EFFECT_CHANGE, &path_kind, .check = check_keys, .run = set_keys },
	{ "bdev_nvme_set_multipath_policy", EFFECT_SET, &policy_kind, .check = check_policy,
	  .run = set_policy },
	{ "bdev_nvme_set_options", EFFECT_SET, &options_kind, .check = check_options },
	{ 0 },
};

struct module module_nvme = { .handlers = handlers,
			      .provider = &provider,
			      .shut_down = bdev_nvme_detach_all };
