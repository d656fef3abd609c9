/* unexport: stops serving disks or subsystems, whoever made them, and leaves the data. */
#include <errno.h>
#include <string.h>

#include "command.h"
#include "export.h"
#include "objects.h"
#include "schema/export.h"
#include "schema/json_memory.h"
#include "schema/words.h"
#include "state_folder.h"

struct unexport {
	struct client *client;
	json_t *config;
	json_t *subsystems; /* A set of the NQNs that go as a whole. */
	json_t *namespaces; /* A set of the bdevs whose namespaces go. */
	json_t *bdevs;	    /* A set of the bdevs that go too, if they are files or devices. */
};

/* Choosing */

static void choose_subsystem(struct unexport *unexport, const char *nqn)
{
	set_add(unexport->subsystems, nqn);
	saved_for_each(namespace, unexport->config, "nvmf_subsystem_add_ns", "nqn", nqn) {
		set_add(unexport->namespaces, saved_bdev_name(namespace));
		set_add(unexport->bdevs, saved_bdev_name(namespace));
	}
}

static int choose(struct unexport *unexport, const char *typed, struct error *error)
{
	struct disk disk;

	if (saved_find(unexport->config, "nvmf_create_subsystem", "nqn", typed)) {
		choose_subsystem(unexport, typed);
		return 0;
	}
	if (disk_find_bdev(&disk, unexport->client, unexport->config, typed, error) < 0)
		return error->code;
	if (!saved_find_namespace(unexport->config, disk.bdev))
		return error_set(error, -ENOENT, "%s was not exported: bdev %s is in no subsystem", typed,
				 disk.bdev);
	set_add(unexport->namespaces, disk.bdev);
	if (*disk.path)
		set_add(unexport->bdevs, disk.bdev);
	return 0;
}

/* A subsystem goes with its last disk. */
static void choose_emptied(struct unexport *unexport)
{
	json_t *with_others = json_object();

	saved_for_each(namespace, unexport->config, "nvmf_subsystem_add_ns", NULL, NULL) {
		if (!json_object_get(unexport->namespaces, saved_bdev_name(namespace)))
			set_add(with_others, param_string(namespace, "nqn"));
	}
	saved_for_each(namespace, unexport->config, "nvmf_subsystem_add_ns", NULL, NULL) {
		if (!json_object_get(with_others, param_string(namespace, "nqn")))
			set_add(unexport->subsystems, param_string(namespace, "nqn"));
	}
	json_decref(with_others);
}

/* Hosts that are connected */

/* `namespace` is NULL for the subsystem as a whole. */
static bool sees(const json_t *config, const json_t *namespace, const char *hostnqn)
{
	if (!param_boolean(json_object_get(namespace, "namespace"), "no_auto_visible", false))
		return true;
	saved_for_each(viewer, config, "nvmf_ns_add_host", "host", hostnqn) {
		if (json_equal(json_object_get(viewer, "nqn"), json_object_get(namespace, "nqn")) &&
		    param_number(viewer, "nsid", 0) == saved_nsid(namespace))
			return true;
	}
	return false;
}

/* Names them, and returns how many controllers they have. */
static int report_hosts(const struct unexport *unexport, const char *nqn, const json_t *namespace,
			struct error *error)
{
	json_t *queues = client_query(unexport->client, "nvmf_subsystem_get_qpairs",
				      json_pack("{s:s}", "nqn", nqn), error);
	json_t *queue;
	int count = 0;
	size_t i;

	/* A subsystem that is pending does not exist for this method, and has no hosts. */
	if (!queues && unexport->client->stream &&
	    strstr(error->message, "does not exist; nvmf_get_subsystems"))
		return 0;
	if (!queues)
		return error_prefix(error, "nothing was changed, since the hosts of %s cannot be listed",
				    nqn);
	json_array_foreach(queues, i, queue) {
		if (param_number(queue, "qid", 0) != 0 ||
		    !sees(unexport->config, namespace, param_string(queue, "hostnqn")))
			continue;
		complain("host %s at %s is connected to %s", param_string(queue, "hostnqn"),
			 param_string(json_object_get(queue, "peer_address"), "traddr"), nqn);
		count++;
	}
	json_decref(queues);
	return count;
}

static int check_unused(const struct unexport *unexport, struct error *error)
{
	int result = 0;
	int count = 0;
	const char *nqn;
	json_t *unused;

	json_object_foreach(unexport->subsystems, nqn, unused) {
		if ((result = report_hosts(unexport, nqn, NULL, error)) < 0)
			return result;
		count += result;
	}
	saved_for_each(namespace, unexport->config, "nvmf_subsystem_add_ns", NULL, NULL) {
		nqn = param_string(namespace, "nqn");
		if (json_object_get(unexport->subsystems, nqn) ||
		    !json_object_get(unexport->namespaces, saved_bdev_name(namespace)))
			continue;
		if ((result = report_hosts(unexport, nqn, namespace, error)) < 0)
			return result;
		count += result;
	}
	if (count == 0)
		return 0;
	return error_set(
		error, -EBUSY,
		"nothing was changed, since a host may be using the disk. Unmount it and disconnect; or "
		"add --force, which makes that host's I/O wait or fail");
}

/* Removing */

static int remove_bdev(const struct unexport *unexport, const char *name, const char *folder,
		       struct error *error)
{
	const char *deleter;
	const json_t *saved = saved_find_file(unexport->config, "name", name, &deleter);
	struct error forgotten;

	if (!saved)
		return 0;

	/* The namespace has a UUID of its own after a move, and hosts know the disk by that. */
	const json_t *namespace = saved_find_namespace(unexport->config, name);
	const char *own = param_string(json_object_get(namespace, "namespace"), "uuid");
	bool had_keys = export_has_keys(unexport->config, param_string(namespace, "nqn"));
	const char *uuid = own ? own : param_string(saved, "uuid");

	if (uuid && state_folder_remember(folder, saved, uuid, had_keys, &forgotten) < 0)
		complain("%s; so the next export needs --uuid", forgotten.message);
	if (client_call(unexport->client, deleter, json_pack("{s:s}", "name", name), NULL, error) < 0)
		return error->code;
	if (uuid)
		complain("%s had the UUID %s; if you move or restore the disk, give that to export as --uuid "
			 "so that hosts recognize the disk",
			 param_string(saved, "filename"), uuid);
	return 0;
}

static int remove_chosen(const struct unexport *unexport, struct error *error)
{
	char folder[PATH_MAX];
	const char *name;
	json_t *unused;

	if (state_folder_find(unexport->client, folder, error) < 0)
		return error->code;
	json_object_foreach(unexport->subsystems, name, unused) {
		if (client_call(unexport->client, "nvmf_delete_subsystem", json_pack("{s:s}", "nqn", name),
				NULL, error) < 0)
			return error->code;
	}
	saved_for_each(namespace, unexport->config, "nvmf_subsystem_add_ns", NULL, NULL) {
		name = param_string(namespace, "nqn");
		if (json_object_get(unexport->namespaces, saved_bdev_name(namespace)) &&
		    !json_object_get(unexport->subsystems, name) &&
		    client_call(
			    unexport->client, "nvmf_subsystem_remove_ns",
			    json_pack("{s:s, s:I}", "nqn", name, "nsid", (json_int_t)saved_nsid(namespace)),
			    NULL, error) < 0)
			return error->code;
	}
	json_object_foreach(unexport->bdevs, name, unused) {
		if (remove_bdev(unexport, name, folder, error) < 0)
			return error->code;
	}
	return 0;
}

/* What export has added for all disks together */

/* The daemon refuses to remove a key that another host still has. */
static void remove_keys_of(const struct unexport *unexport, const json_t *host)
{
	char use[WORD_SIZE];
	struct error unused;

	for (const char *uses = EXPORT_KEY_USES; words_next(&uses, use);) {
		const char *name = param_string(host, use);
		const json_t *key = saved_find(unexport->config, "keyring_file_add_key", "name", name);

		if (key && strncmp(name, EXPORT_KEY_PREFIX, strlen(EXPORT_KEY_PREFIX)) == 0 &&
		    client_call(unexport->client, "keyring_file_remove_key", json_pack("{s:s}", "name", name),
				NULL, &unused) == 0)
			complain("the %s of %s stays in %s", use, param_string(host, "host"),
				 param_string(key, "path"));
	}
}

/* Whether a disk that export served was at the address, and none is there now. */
static bool is_abandoned(const struct unexport *unexport, const struct nvme_address *discovery)
{
	bool is_wildcard = strcmp(discovery->traddr, "0.0.0.0") == 0 || strcmp(discovery->traddr, "::") == 0;
	struct nvme_address address;
	bool was_used = false;

	saved_for_each(listener, unexport->config, "nvmf_subsystem_add_listener", NULL, NULL) {
		const char *nqn = param_string(listener, "nqn");

		if (!saved_address(listener, &address) || strcmp(nqn, NVME_DISCOVERY_NQN) == 0 ||
		    (!is_wildcard && strcmp(address.traddr, discovery->traddr) != 0))
			continue;
		if (!json_object_get(unexport->subsystems, nqn))
			return false;
		was_used = was_used || schema_is_export(saved_find(unexport->config, "nvmf_create_subsystem",
								   "nqn", nqn));
	}
	return was_used && !saved_find(unexport->config, "nvmf_discovery_add_referral", NULL, NULL);
}

static int clean_up(const struct unexport *unexport, struct error *error)
{
	struct nvme_address address;

	saved_for_each(host, unexport->config, "nvmf_subsystem_add_host", NULL, NULL) {
		if (json_object_get(unexport->subsystems, param_string(host, "nqn")))
			remove_keys_of(unexport, host);
	}
	saved_for_each(listener, unexport->config, "nvmf_subsystem_add_listener", "nqn", NVME_DISCOVERY_NQN) {
		if (saved_address(listener, &address) &&
		    strcmp(address.trsvcid, EXPORT_DISCOVERY_PORT) == 0 && is_abandoned(unexport, &address) &&
		    client_call(unexport->client, "nvmf_subsystem_remove_listener",
				export_listener_params(NVME_DISCOVERY_NQN, &address), NULL, error) < 0)
			return error->code;
	}
	return 0;
}

static int run(struct unexport *unexport, const json_t *params, struct error *error)
{
	json_t *typed;
	size_t i;

	json_array_foreach(json_object_get(params, "file"), i, typed) {
		if (choose(unexport, json_string_value(typed), error) < 0)
			return error->code;
	}
	if (param_boolean(params, "all", false)) {
		saved_for_each(subsystem, unexport->config, "nvmf_create_subsystem", NULL, NULL)
			choose_subsystem(unexport, param_string(subsystem, "nqn"));
	}
	choose_emptied(unexport);
	if (json_memory_failures() > 0)
		return error_set_errno(error, -ENOMEM, "cannot read the configuration");
	if ((!param_boolean(params, "force", false) && check_unused(unexport, error) < 0) ||
	    remove_chosen(unexport, error) < 0)
		return error->code;
	return clean_up(unexport, error);
}

static int run_unexport(struct client *client, const json_t *params, struct error *error)
{
	if (param_boolean(params, "all", false) == (json_object_get(params, "file") != NULL))
		return error_set(error, -EINVAL, "give either what to unexport, or --all");

	struct unexport unexport = { client, saved_fetch(client, error), json_object(), json_object(),
				     json_object() };
	int result = unexport.config ? run(&unexport, params, error) : error->code;

	json_decref(unexport.config);
	json_decref(unexport.subsystems);
	json_decref(unexport.namespaces);
	json_decref(unexport.bdevs);
	return result;
}

static const struct param unexport_params[] = {
	PARAM_STRINGS("file", NULL,
		      "Disks, by their paths or bdevs; or subsystems with all their disks, by their NQNs.",
		      .traits = CLI_REST),
	PARAM_BOOLEAN("all", NULL, "Every subsystem.", .traits = CLI_SWITCH),
	PARAM_BOOLEAN("force", NULL, "Unexport even while hosts are connected.", .traits = CLI_SWITCH),
	{ 0 },
};

const struct command command_unexport = {
	{ "unexport", .help = "Stop serving disks. The data stays.", .positionals = "file",
	  .params = unexport_params },
	run_unexport,
};
