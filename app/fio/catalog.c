/* Follows the calls of an SPDK configuration file, and finds the controller behind a file name. */
#include "catalog.h"

#include <stdlib.h>
#include <string.h>

#include "schema/missing.h"
#include "schema/nvme.h"
#include "schema/words.h"
#include "shared.h"
#include "util/log.h"
#include "util/text.h"

/* They matter to the daemon, but there is nothing here for them to change. */
#define DAEMON_SETTINGS                                                                               \
	"bdev_set_options bdev_wait_for_examine iobuf_set_options log_set_level log_set_print_level " \
	"framework_start_init"

static struct attachment *find_controller(const struct catalog *catalog, const char *name, size_t length)
{
	for (size_t i = 0; i < catalog->count; i++) {
		struct attachment *attachment = &catalog->attachments[i];

		if (strlen(attachment->name) == length && memcmp(attachment->name, name, length) == 0)
			return attachment;
	}
	return NULL;
}

static struct attachment *find_bdev(const struct catalog *catalog, const char *name, uint32_t *nsid)
{
	size_t length = schema_nvme_split_bdev_name(name, nsid);

	return length ? find_controller(catalog, name, length) : NULL;
}

static int set_options(struct catalog *catalog, const json_t *params, struct error *error)
{
	if (json_object_update(catalog->timeouts, (json_t *)params))
		return error_set_errno(error, -ENOMEM, "cannot keep the options");
	schema_nvme_policy(json_object_get(params, "multipath_opts"), &catalog->policy);
	if (param_join(params, "dhchap_digests", catalog->defaults.security.dhchap_digests, error))
		return error->code;
	return param_join(params, "dhchap_dhgroups", catalog->defaults.security.dhchap_dhgroups, error);
}

static int set_socket_options(struct catalog *catalog, const json_t *params, struct error *error)
{
	json_t *entry = json_pack("{sO}", param_string(params, "impl_name"), params);

	if (!catalog->sockets)
		catalog->sockets = json_object();

	int failed = json_object_update_recursive(catalog->sockets, entry);

	json_decref(entry);
	return failed ? error_set_errno(error, -ENOMEM, "cannot keep the options") : 0;
}

static int set_socket_kind(struct catalog *catalog, const json_t *params, struct error *error)
{
	catalog->prefers_uring = strcmp(param_string(params, "impl_name"), "uring") == 0;
	catalog->requires_tls = strcmp(param_string(params, "impl_name"), "ssl") == 0;
	return 0;
}

static int add_key(struct catalog *catalog, const json_t *params, struct error *error)
{
	if (!catalog->key_files)
		catalog->key_files = json_object();
	if (json_object_set(catalog->key_files, param_string(params, "name"),
			    json_object_get(params, "path")))
		return error_set_errno(error, -ENOMEM, "cannot keep the key");
	return 0;
}

static int find_keys(const struct catalog *catalog, struct security *security, const json_t *params,
		     struct error *error)
{
	for (enum key_use use = 0; use < KEY_USES; use++) {
		const char *name = param_string(params, key_use_names[use]);

		if (name && !param_string(catalog->key_files, name))
			return error_set(error, -ENOKEY,
					 "no earlier keyring_file_add_key has the name in '%s'",
					 key_use_names[use]);
		if (name &&
		    security_set_key_file(security, use, param_string(catalog->key_files, name), error))
			return error->code;
	}
	return 0;
}

/* `params` are those of an attach, or NULL. The file's say goes before the job's. */
static int make_path(const struct catalog *catalog, const char *transport, const json_t *params,
		     struct attachment_path *path, struct error *error)
{
	*path = catalog->defaults;
	schema_nvme_options(catalog->timeouts, params, &path->options);
	schema_nvme_sockets(json_object_get(catalog->sockets, catalog->prefers_uring ? "uring" : "posix"),
			    &path->options);
	if (path->options.congestion_control)
		text_copy(path->congestion_control, sizeof(path->congestion_control),
			  path->options.congestion_control);
	path->options.congestion_control = NULL;
	path->options.host_nqn = NULL;
	if (nvme_transport_id_parse(&path->id, transport, error))
		return error->code;
	if (param_string(params, "subnqn"))
		text_copy(path->id.subnqn, sizeof(path->id.subnqn), param_string(params, "subnqn"));
	if (param_string(params, "hostnqn"))
		text_copy(path->id.hostnqn, sizeof(path->id.hostnqn), param_string(params, "hostnqn"));
	if (path->id.priority)
		path->options.socket_priority = path->id.priority;
	if (!path->id.hostnqn[0])
		text_copy(path->id.hostnqn, sizeof(path->id.hostnqn), catalog->defaults.id.hostnqn);
	return 0;
}

static struct attachment *add_controller(struct catalog *catalog, const char *name)
{
	struct attachment *attachments =
		reallocarray(catalog->attachments, catalog->count + 1, sizeof(*attachments));

	if (!attachments)
		return NULL;
	catalog->attachments = attachments;

	struct attachment *attachment = &attachments[catalog->count++];

	*attachment = (struct attachment){ .policy = catalog->policy };
	text_copy(attachment->name, sizeof(attachment->name), name);
	return attachment;
}

static int check_new_path(const struct attachment *attachment, const struct attachment_path *path,
			  const json_t *params, struct error *error)
{
	const char *multipath = param_string(params, "multipath");

	if (multipath && strcmp(multipath, "disable") == 0)
		return error_set(error, -EEXIST, "%s exists, and multipath is disable", attachment->name);
	if (strcmp(attachment->paths[0].id.hostnqn, path->id.hostnqn) != 0)
		return error_set(error, -EINVAL, "every path of %s must have the same hostnqn",
				 attachment->name);
	if (attachment->path_count == ATTACHMENT_MAX_PATHS)
		return error_set(error, -E2BIG, "%s has more than %d paths", attachment->name,
				 ATTACHMENT_MAX_PATHS);
	return 0;
}

static int attach_controller(struct catalog *catalog, const json_t *params, struct error *error)
{
	const char *name = param_string(params, "name");
	struct attachment *attachment = find_controller(catalog, name, strlen(name));
	char transport[SCHEMA_NVME_TRANSPORT_SIZE];
	struct attachment_path path;

	if (schema_nvme_transport(params, transport, error) ||
	    make_path(catalog, transport, params, &path, error) ||
	    find_keys(catalog, &path.security, params, error) ||
	    (attachment && check_new_path(attachment, &path, params, error)))
		return error->code;
	if (catalog->requires_tls && path.id.address.trtype == NVME_TRTYPE_TCP &&
	    !path.security.key_files[KEY_PSK][0])
		return error_set(error, -ENOKEY, "sock_set_default_impl asks for TLS, so it needs a psk");
	if (!attachment)
		attachment = add_controller(catalog, name);
	if (!attachment)
		return error_set_errno(error, -ENOMEM, "%s", name);
	attachment->paths[attachment->path_count++] = path;
	schema_nvme_policy(json_object_get(params, "multipath_opts"), &attachment->policy);
	return 0;
}

static int set_multipath_policy(struct catalog *catalog, const json_t *params, struct error *error)
{
	const char *name = param_string(params, "name");
	uint32_t nsid;
	struct attachment *attachment = find_bdev(catalog, name, &nsid);

	if (!attachment)
		return error_set(error, -ENODEV, "no earlier entry attaches the bdev %s", name);
	schema_nvme_policy(params, &attachment->policy);
	return 0;
}

static int note_strings(json_t *set, json_t *value)
{
	int result = json_is_string(value) ? json_object_set(set, json_string_value(value), json_true()) : 0;
	const char *key;
	json_t *each;
	size_t i;

	json_array_foreach(value, i, each)
		result |= note_strings(set, each);
	json_object_foreach(value, key, each)
		result |= note_strings(set, each);
	return result;
}

/* Returns 1. The entry may stack a bdev on a namespace, whose data "filename=*" must then leave alone. */
static int skip_call(struct catalog *catalog, const char *name, const json_t *params, struct error *error)
{
	if (!strstr(name, "create") && !strstr(name, "construct") && !strstr(name, "_add_"))
		return 1;
	if (!catalog->claimed)
		catalog->claimed = json_object();
	return note_strings(catalog->claimed, (json_t *)params)
		       ? error_set_errno(error, -ENOMEM, "cannot skip it")
		       : 1;
}

bool catalog_is_claimed(const struct catalog *catalog, const char *bdev_name)
{
	return json_object_get(catalog->claimed, bdev_name);
}

/* Returns 1 for an entry that the engine has no use for. */
static int follow_call(struct catalog *catalog, const char *name, const json_t *params, struct error *error)
{
	static const struct {
		const char *name;
		int (*follow)(struct catalog *catalog, const json_t *params, struct error *error);
	} served[] = {
		{ "bdev_nvme_attach_controller", attach_controller },
		{ "bdev_nvme_set_multipath_policy", set_multipath_policy },
		{ "bdev_nvme_set_options", set_options },
		{ "keyring_file_add_key", add_key },
		{ "sock_impl_set_options", set_socket_options },
		{ "sock_set_default_impl", set_socket_kind },
	};
	const struct method *method = schema_find(name);
	size_t index = 0;
	json_t *checked;

	while (method && index < ARRAY_SIZE(served) && strcmp(method->name, served[index].name) != 0)
		index++;
	if (!method && !missing_is_spdks(name))
		return error_set(error, -ENOSYS, "neither Heddle nor SPDK has this method");
	if (!method || (index == ARRAY_SIZE(served) && !method->no_effect &&
			words_find(DAEMON_SETTINGS, method->name) < 0))
		return skip_call(catalog, name, params, error);

	int result = schema_validate(method, params, &checked, error);

	if (result)
		return result;
	if (index < ARRAY_SIZE(served))
		result = served[index].follow(catalog, checked, error);
	json_decref(checked);
	return result;
}

int catalog_read(const struct thread_data *td, struct catalog *catalog, struct error *error)
{
	bool is_first;
	const json_t *entries = shared_config(td, catalog->path, &is_first, error);

	if (!entries)
		return error->code;
	for (size_t i = 0; i < json_array_size(entries); i++) {
		const json_t *entry = json_array_get(entries, i);
		const char *method = param_string(entry, "method");
		int result = follow_call(catalog, method, json_object_get(entry, "params"), error);

		if (result < 0)
			return error_prefix(error, "%s: %s", param_string(entry, "where"), method);
		if (result > 0 && is_first)
			log_warning("%s: %s is skipped: the fio engine serves only NVMe controllers",
				    param_string(entry, "where"), method);
	}
	return 0;
}

void catalog_free(struct catalog *catalog)
{
	free(catalog->attachments);
	json_decref(catalog->claimed);
	json_decref(catalog->key_files);
	json_decref(catalog->sockets);
	json_decref(catalog->timeouts);
}

static int resolve_transport(const struct catalog *catalog, const char *text, struct attachment *attachment,
			     uint32_t *nsid, struct error *error)
{
	struct nvme_transport_id *id = &attachment->paths[0].id;

	*attachment = (struct attachment){ .path_count = 1 };
	if (make_path(catalog, text, NULL, &attachment->paths[0], error))
		return error->code;
	*nsid = id->nsid;
	id->nsid = 0;
	return 0;
}

int catalog_resolve(const struct catalog *catalog, const char *file_name, struct attachment *attachment,
		    uint32_t *nsid, struct error *error)
{
	const struct attachment *found = find_bdev(catalog, file_name, nsid);

	if (found) {
		*attachment = *found;
		return 0;
	}
	if (nvme_is_uri(file_name) || strcasestr(file_name, "trtype=") || strcasestr(file_name, "trtype:"))
		return resolve_transport(catalog, file_name, attachment, nsid, error);
	if (catalog->count)
		return error_set(error, -ENODEV, "%s has no such bdev; its bdevs have names such as %sn1",
				 catalog->path, catalog->attachments[0].name);
	if (catalog->path)
		return error_set(error, -ENODEV, "%s attaches no controller", catalog->path);
	return error_set(error, -EINVAL,
			 "not a transport string such as nvme+tcp://127.0.0.1:4420/NQN/1, and if it names a "
			 "bdev, spdk_json_conf is missing");
}
