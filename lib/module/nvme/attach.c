/* From the parameters of an attach to the library's options, and what is saved once it has succeeded. */
#include "module/nvme/attach.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "control/bdev_kind.h"
#include "control/commit.h"
#include "control/methods/keyring.h"
#include "control/methods/setting.h"
#include "control/phase.h"
#include "control/result.h"
#include "host/transport/table.h"
#include "module/nvme/accept.h"
#include "module/nvme/path.h"
#include "module/nvme/remote.h"
#include "schema/nvme.h"
#include "util/defaults.h"

#define OPTIONS_KEY "setting\tbdev_nvme_set_options"

/* A dry run does not know a controller's namespaces, so it creates this many placeholders. */
#define PLACEHOLDERS 128

int nvme_check_attach(struct call *call)
{
	const char *name = call_string(call, "name");
	const char *multipath = call_string(call, "multipath");

	for (const struct object *path = NULL; (path = nvme_next_path(name, path));) {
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
	if (strcmp(settings_socket_kind(), "ssl") == 0 && strcmp(call_string(call, "trtype"), "TCP") == 0 &&
	    !call_string(call, "psk"))
		return error_set(&call->error, -ENOKEY,
				 "sock_set_default_impl asks for TLS, so it needs a psk");
	if (nvme_remote_load(NULL, json_object_get(call->params, "namespaces"), &call->error) < 0)
		return call->error.code;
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
	for (const struct object *path = NULL; (path = nvme_next_path(nvme->name, path));)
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

static void save_identifiers(json_t *saved, const struct bdev_nvme *nvme)
{
	put_string(saved, "uuid_source", nvme->prefers_uuid ? "uuid" : "nguid");
	if (json_object_size(nvme->namespaces) > 0)
		json_object_set_new(saved, "namespaces", nvme_remote_list(nvme->namespaces));
}

static void attached(void *context, const struct error *error)
{
	struct call *call = context;
	struct bdev_nvme *nvme = error ? NULL : bdev_nvme_find(call_string(call, "name"));
	bool is_from_old_release = !json_object_get(call->params, "uuid_source") ||
				   (nvme_is_ssd(call->params) && !call_string(call, "serial_number"));

	drop_security(call);
	if (nvme && nvme_check_serial(call, nvme) < 0) {
		refuse_ssd(call, nvme);
		return;
	}
	if (nvme) {
		apply_policy(nvme, call->params);
		save_duplicates(call->saved, &nvme->duplicates);
		save_identifiers(call->saved, nvme);
		if (nvme->allows_write_cache) /* Any path may be the first to be restored. */
			json_object_set_new(call->saved, "write_cache", json_true());
		call_return(call, json_array());
		for (const struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev)) {
			if (bdev_nvme_of(bdev, NULL) == nvme)
				json_array_append_new(call->result, json_string(bdev->name));
		}
	}
	if (nvme && call->is_restoring && is_from_old_release)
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

	if (nvme_read_path(call->params, &id, &call->error) < 0)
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

/* What holds for the whole controller may be saved with another of its paths only. */
static const json_t *shared_parameter(const struct call *call, const char *parameter)
{
	const json_t *value = json_object_get(call->params, parameter);

	for (const struct object *path = NULL;
	     !value && (path = nvme_next_path(call_string(call, "name"), path));)
		value = json_object_get(object_params(path), parameter);
	return value;
}

/* Release 0.1.0 took the UUID before the NGUID, and saved no uuid_source. */
static bool prefers_uuid(const struct call *call)
{
	const char *source = json_string_value(shared_parameter(call, "uuid_source"));

	return source ? strcmp(source, "uuid") == 0 : nvme_next_path(call_string(call, "name"), NULL) != NULL;
}

/* A restore looks for no duplicates: its order varies, and must not decide which SSD has an identifier. */
static int start_attach(struct call *call, const char *transport,
			const struct heddle_connect_options *options)
{
	const json_t *given = json_object_get(call->params, "duplicate_ids");
	struct bdev_nvme_duplicates duplicates = { 0 };
	struct bdev_nvme_options bdevs = {
		.duplicates = given || call->is_restoring ? &duplicates : NULL,
		.namespaces = shared_parameter(call, "namespaces"),
		.requires_namespaces = !call->is_restoring && json_object_get(call->params, "namespaces"),
		.prefers_uuid = prefers_uuid(call),
		.allows_write_cache = call_boolean(call, "write_cache"),
		.namespaces_changed = nvme_save_namespaces,
	};
	int result = read_duplicates(given, &duplicates, &call->error);

	if (result == 0)
		result = bdev_nvme_attach(call_string(call, "name"), transport, options, &bdevs, attached,
					  call, &call->error);
	free(duplicates.entries);
	return result;
}

int nvme_attach(struct call *call)
{
	struct heddle_connect_options options = connect_options(call->params);
	char transport[HEDDLE_TRANSPORT_SIZE];

	if (check_device(call) < 0 || check_write_cache(call) < 0)
		return call->error.code;
	if (nvme_read_transport(call->params, transport, &call->error) < 0 ||
	    add_security(call, &options) < 0 || start_attach(call, transport, &options) < 0) {
		drop_security(call);
		return call->error.code;
	}
	call->cancel = cancel_attach;
	return CALL_ASYNC;
}

int nvme_dry_run_attach(struct call *call)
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
