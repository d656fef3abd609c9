/* Follows the calls of an SPDK configuration file, and finds the controller behind a file name. */
#include "catalog.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "schema/config.h"
#include "schema/nvme.h"
#include "schema/words.h"
#include "util/text.h"

/* They matter to the daemon, but there is nothing here for them to change. */
#define DAEMON_SETTINGS "iobuf_set_options log_set_level log_set_print_level framework_start_init"

/*
 * The calls of each file, by its path. A file is read once, since it may be a pipe; jobs that are forked
 * inherit what fio's first process has read.
 */
static json_t *files;
static pthread_mutex_t files_lock = PTHREAD_MUTEX_INITIALIZER;

static void unlock_in_child(void)
{
	pthread_mutex_init(&files_lock, NULL);
}

static __attribute__((constructor)) void watch_forks(void)
{
	pthread_atfork(NULL, NULL, unlock_in_child);
}

static json_t *read_entries(const char *path, struct error *error)
{
	json_t *entries;

	if (config_read(path, &entries, error))
		return NULL;
	if (!files)
		files = json_object();
	if (json_object_set_new_nocheck(files, path, entries) == 0)
		return entries;
	error_format_errno(error, -ENOMEM, "%s", path);
	return NULL;
}

static const json_t *entries_of(const char *path, struct error *error)
{
	pthread_mutex_lock(&files_lock);

	const json_t *entries = json_object_get(files, path);

	if (!entries)
		entries = read_entries(path, error);
	pthread_mutex_unlock(&files_lock);
	return entries;
}

static struct attachment *find_controller(const struct catalog *catalog, const char *name, size_t length)
{
	for (size_t i = 0; i < catalog->count; i++) {
		struct attachment *attachment = &catalog->attachments[i];

		if (strlen(attachment->name) == length && memcmp(attachment->name, name, length) == 0)
			return attachment;
	}
	return NULL;
}

/* A bdev is called after its controller and its namespace: Nvme0n1. */
static struct attachment *find_bdev(const struct catalog *catalog, const char *name, uint32_t *nsid)
{
	const char *mark = strrchr(name, 'n');
	uint64_t number;

	if (!mark || mark[1] == '0' || !text_to_number(mark + 1, UINT32_MAX, &number))
		return NULL;
	*nsid = (uint32_t)number;
	return find_controller(catalog, name, (size_t)(mark - name));
}

static void read_timeout(int64_t *timeout, const json_t *params, const char *name)
{
	int64_t value = param_number(params, name, *timeout);

	/* Far beyond what the library tells apart, and safe to multiply. */
	*timeout = MIN(value, INT64_C(1) << 48);
}

static void read_reconnect_timeouts(struct timeouts *timeouts, const json_t *params)
{
	read_timeout(&timeouts->ctrlr_loss_timeout_sec, params, "ctrlr_loss_timeout_sec");
	read_timeout(&timeouts->reconnect_delay_sec, params, "reconnect_delay_sec");
	read_timeout(&timeouts->fast_io_fail_timeout_sec, params, "fast_io_fail_timeout_sec");
}

static int set_options(struct catalog *catalog, const json_t *params, struct error *error)
{
	struct timeouts *timeouts = &catalog->defaults.timeouts;
	const char *action = param_string(params, "action_on_timeout");

	read_reconnect_timeouts(timeouts, params);
	read_timeout(&timeouts->keep_alive_timeout_ms, params, "keep_alive_timeout_ms");
	if (action && strcasecmp(action, "none") != 0)
		read_timeout(&timeouts->timeout_us, params, "timeout_us");
	schema_nvme_policy(json_object_get(params, "multipath_opts"), &catalog->policy);
	if (param_join(params, "dhchap_digests", catalog->defaults.security.dhchap_digests, error))
		return error->code;
	return param_join(params, "dhchap_dhgroups", catalog->defaults.security.dhchap_dhgroups, error);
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

static int read_path(struct attachment_path *path, const json_t *params, struct error *error)
{
	struct nvme_transport_id *id = &path->id;
	const struct {
		const char *name;
		char *field;
		size_t size;
	} texts[] = {
		{ "traddr", id->address.traddr, sizeof(id->address.traddr) },
		{ "trsvcid", id->address.trsvcid, sizeof(id->address.trsvcid) },
		{ "subnqn", id->subnqn, sizeof(id->subnqn) },
		{ "hostnqn", id->hostnqn, sizeof(id->hostnqn) },
		{ "hostaddr", id->hostaddr, sizeof(id->hostaddr) },
		{ "hostsvcid", id->hostsvcid, sizeof(id->hostsvcid) },
	};
	const char *adrfam = param_string(params, "adrfam");

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		const char *value = param_string(params, texts[i].name);

		/* In a transport string it would start another key. */
		if (value && strchr(value, ' '))
			return error_set(error, -EINVAL, "%s '%s' has a space", texts[i].name, value);
		if (value)
			text_copy(texts[i].field, texts[i].size, value);
	}
	path->digests |= param_boolean(params, "hdgst", false) ? HEDDLE_CONNECT_HEADER_DIGEST : 0;
	path->digests |= param_boolean(params, "ddgst", false) ? HEDDLE_CONNECT_DATA_DIGEST : 0;
	read_reconnect_timeouts(&path->timeouts, params);
	read_timeout(&path->timeouts.fabrics_connect_timeout_us, params, "fabrics_connect_timeout_us");
	if (nvme_trtype_parse(&id->address.trtype, param_string(params, "trtype"), error) ||
	    (adrfam && nvme_adrfam_parse(&id->address.adrfam, adrfam, error)))
		return error->code;
	return nvme_address_normalize(&id->address, error);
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
	struct attachment_path path = catalog->defaults;

	if (read_path(&path, params, error) || find_keys(catalog, &path.security, params, error) ||
	    (attachment && check_new_path(attachment, &path, params, error)))
		return error->code;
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
	};
	const struct method *method = schema_find(name);
	size_t index = 0;
	json_t *checked;

	while (method && index < ARRAY_SIZE(served) && strcmp(method->name, served[index].name) != 0)
		index++;
	if (!method || (index == ARRAY_SIZE(served) && !method->no_effect &&
			words_find(DAEMON_SETTINGS, method->name) < 0))
		return error_set(error, -EOPNOTSUPP,
				 "the fio engine serves only NVMe controllers; remove this entry");

	int result = schema_validate(method, params, &checked, error);

	if (result)
		return result;
	if (index < ARRAY_SIZE(served))
		result = served[index].follow(catalog, checked, error);
	json_decref(checked);
	return result;
}

int catalog_read(struct catalog *catalog, struct error *error)
{
	const json_t *entries = entries_of(catalog->path, error);

	if (!entries)
		return error->code;
	for (size_t i = 0; i < json_array_size(entries); i++) {
		const json_t *entry = json_array_get(entries, i);
		const char *method = param_string(entry, "method");

		if (follow_call(catalog, method, json_object_get(entry, "params"), error))
			return error_prefix(error, "%s: %s", param_string(entry, "where"), method);
	}
	return 0;
}

void catalog_free(struct catalog *catalog)
{
	free(catalog->attachments);
	json_decref(catalog->key_files);
}

static int resolve_transport(const struct catalog *catalog, const char *text, struct attachment *attachment,
			     uint32_t *nsid, struct error *error)
{
	struct nvme_transport_id *id = &attachment->paths[0].id;

	*attachment = (struct attachment){ .path_count = 1, .paths[0] = catalog->defaults };
	if (nvme_transport_id_parse(id, text, error))
		return error->code;
	if (!id->hostnqn[0])
		text_copy(id->hostnqn, sizeof(id->hostnqn), catalog->defaults.id.hostnqn);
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
	if (strcasestr(file_name, "trtype=") || strcasestr(file_name, "trtype:"))
		return resolve_transport(catalog, file_name, attachment, nsid, error);
	if (catalog->count)
		return error_set(error, -ENODEV, "%s has no such bdev; its bdevs have names such as %sn1",
				 catalog->path, catalog->attachments[0].name);
	if (catalog->path)
		return error_set(error, -ENODEV, "%s attaches no controller", catalog->path);
	return error_set(
		error, -EINVAL,
		"not a transport string such as trtype=TCP traddr=127.0.0.1 subnqn=NQN ns=1, and for "
		"the name of a bdev spdk_json_conf is missing");
}
