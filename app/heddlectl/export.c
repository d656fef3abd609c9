/* export: a file or a device as a subsystem of its own. Its names derive from its path. */
#include <ctype.h>
#include <errno.h>
#include <pwd.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "command.h"
#include "device_link.h"
#include "disk.h"
#include "image_format.h"
#include "kernel_target.h"
#include "nvme/address.h"
#include "nvme/nqn.h"
#include "plan.h"
#include "schema/methods/methods.h"
#include "util/file.h"
#include "util/text.h"

#define LOOPBACK "127.0.0.1"

/* "ADDRESS", "ADDRESS:PORT" or "[ADDRESS]:PORT". */
static int read_address(const json_t *params, struct nvme_address *address, struct error *error)
{
	const char *text = method_string(&command_export.method, params, "listen");
	const char *trtype = method_string(&command_export.method, params, "trtype");
	const char *colon = strrchr(text, ':');
	bool has_port = colon && (text[0] == '[' ? colon[-1] == ']' : colon == strchr(text, ':'));
	size_t length = has_port ? (size_t)(colon - text) : strlen(text);
	bool has_brackets = length >= 2 && text[0] == '[' && text[length - 1] == ']';

	*address = (struct nvme_address){ 0 };
	snprintf(address->traddr, sizeof(address->traddr), "%.*s", (int)length - 2 * has_brackets,
		 text + has_brackets);
	if (strcmp(address->traddr, "localhost") == 0)
		text_copy(address->traddr, sizeof(address->traddr), LOOPBACK);
	text_copy(address->trsvcid, sizeof(address->trsvcid), has_port ? colon + 1 : "");
	if (nvme_trtype_parse(&address->trtype, trtype, error) < 0)
		return error->code;
	return nvme_address_normalize(address, error) < 0 ? error_prefix(error, "--listen %s", text) : 0;
}

/* The daemon would refuse them too, but in SPDK's words, which call it an internal error. */
static int check_nqns(const json_t *params, struct error *error)
{
	json_t *host;
	size_t i;

	if (param_string(params, "nqn") && nvme_nqn_check(param_string(params, "nqn"), error) < 0)
		return error_prefix(error, "--nqn");
	json_array_foreach(json_object_get(params, "allow_host"), i, host) {
		if (nvme_nqn_check(json_string_value(host), error) < 0)
			return error_prefix(error, "--allow-host");
	}
	return 0;
}

static bool has_keys(const json_t *params)
{
	return param_string(params, "dhchap_key") || param_string(params, "dhchap_ctrlr_key") ||
	       param_string(params, "psk");
}

/* Only over TCP can the daemon tell which user has connected. */
static int check_access(const json_t *params, const struct nvme_address *address, struct error *error)
{
	bool has_hosts = json_object_get(params, "allow_host");
	bool has_any = param_boolean(params, "allow_any_host", false);
	bool is_loopback = strcmp(address->traddr, LOOPBACK) == 0 || strcmp(address->traddr, "::1") == 0;

	if (has_any && (has_hosts || json_object_get(params, "allow_user")))
		return error_set(error, -EINVAL, "give either %s or --allow-any-host, not both",
				 has_hosts ? "--allow-host" : "--allow-user");
	if (has_keys(params) && !has_hosts)
		return error_set(error, -EINVAL, "a key belongs to a host; add --allow-host with its NQN");
	if (has_hosts || has_any || (is_loopback && address->trtype == NVME_TRTYPE_TCP))
		return 0;
	return error_set(error, -EPERM,
			 "whoever reaches %s could read and write the disk; add --allow-host with the host's "
			 "NQN (its /etc/nvme/hostnqn), or --allow-any-host",
			 address->traddr);
}

static int read_users(const json_t *params, struct disk *disk, struct error *error)
{
	bool has_any = param_boolean(params, "allow_any_host", false);
	json_t *name;
	size_t i;

	disk->users = json_pack("[o]", has_any ? json_string("any") : json_sprintf("%u", client_user()));
	json_array_foreach(json_object_get(params, "allow_user"), i, name) {
		const struct passwd *user = getpwnam(json_string_value(name));
		uint64_t id = user ? user->pw_uid : 0;

		if (!user && !text_to_number(json_string_value(name), UINT32_MAX - 1, &id))
			return error_set(error, -ENOENT, "--allow-user: there is no user '%s'",
					 json_string_value(name));
		if (json_array_append_new(disk->users, json_sprintf("%u", (uid_t)id)) < 0)
			return error_set_errno(error, -ENOMEM, "--allow-user");
	}
	return 0;
}

static json_t *host_params(const struct disk *disk, const json_t *host, const json_t *params)
{
	return json_pack("{s:s, s:O, s:s*, s:s*, s:s*}", "nqn", disk->nqn, "host", host, "dhchap_key",
			 param_string(params, "dhchap_key"), "dhchap_ctrlr_key",
			 param_string(params, "dhchap_ctrlr_key"), "psk", param_string(params, "psk"));
}

static void plan_listener(struct plan *plan, const struct disk *disk, bool is_secure)
{
	const char *trtype = nvme_trtype_name(disk->address.trtype);

	plan_add(plan, "nvmf_create_transport", json_pack("{s:s}", "trtype", trtype));
	plan_add(plan, "nvmf_subsystem_add_listener",
		 json_pack("{s:s, s:{s:s, s:s, s:s}, s:o*}", "nqn", disk->nqn, "listen_address", "trtype",
			   trtype, "traddr", disk->address.traddr, "trsvcid", disk->address.trsvcid,
			   "secure_channel", is_secure ? json_true() : NULL));
}

static json_t *true_if_set(const json_t *params, const char *name)
{
	return param_boolean(params, name, false) ? json_true() : NULL;
}

/* The listener comes last, so that the disk is never open to more hosts than it will be. */
static void plan_export(struct plan *plan, const struct disk *disk, const json_t *params)
{
	const json_t *hosts = json_object_get(params, "allow_host");

	plan_add(plan, "bdev_aio_create",
		 json_pack("{s:s, s:s, s:O*, s:O, s:s*, s:o*, s:o*}", "name", disk->bdev, "filename",
			   disk->filename, "block_size", json_object_get(params, "block_size"), "readonly",
			   json_object_get(params, "readonly"), "uuid", param_string(params, "uuid"), "force",
			   true_if_set(params, "force"), "write_cache", true_if_set(params, "write_cache")));
	plan_add(plan, "nvmf_create_subsystem",
		 json_pack("{s:s, s:s, s:s, s:b, s:O}", "nqn", disk->nqn, "serial_number", disk->serial,
			   "model_number", "Heddle", "allow_any_host", !hosts, "loopback_users",
			   disk->users));
	for (size_t i = 0; i < json_array_size(hosts); i++)
		plan_add(plan, "nvmf_subsystem_add_host",
			 host_params(disk, json_array_get(hosts, i), params));
	plan_add(plan, "nvmf_subsystem_add_ns",
		 json_pack("{s:s, s:{s:s}}", "nqn", disk->nqn, "namespace", "bdev_name", disk->bdev));
	plan_listener(plan, disk, param_string(params, "psk"));
}

/* The line is meant to be pasted into a shell. */
static void print_quoted(const char *flag, const char *text)
{
	bool is_plain = true;

	for (const char *letter = text; *letter; letter++)
		is_plain &= isalnum((unsigned char)*letter) || strchr(PLAIN_PUNCTUATION ":%", *letter);
	printf(" %s %s", flag, is_plain ? text : "'");
	for (const char *letter = text; !is_plain && *letter; letter++)
		printf(*letter == '\'' ? "'\\%c'" : "%c", *letter);
	if (!is_plain)
		putchar('\'');
}

static void print_connect_lines(const struct disk *disk, const json_t *params)
{
	const json_t *hosts = json_object_get(params, "allow_host");
	const struct nvme_address *address = &disk->address;
	bool is_wildcard = strcmp(address->traddr, "0.0.0.0") == 0 || strcmp(address->traddr, "::") == 0;

	for (size_t i = 0; i < MAX(json_array_size(hosts), 1); i++) {
		printf("nvme connect -t %s", address->trtype == NVME_TRTYPE_RDMA ? "rdma" : "tcp");
		print_quoted("-a", is_wildcard ? "ADDRESS_OF_THIS_MACHINE" : address->traddr);
		print_quoted("-s", address->trsvcid);
		print_quoted("-n", disk->nqn);
		if (hosts)
			print_quoted("-q", json_string_value(json_array_get(hosts, i)));
		if (param_string(params, "psk"))
			fputs(" --tls", stdout);
		if (param_string(params, "dhchap_key"))
			print_quoted("--dhchap-secret", "TEXT_OF_THE_KEY");
		if (param_string(params, "dhchap_ctrlr_key"))
			print_quoted("--dhchap-ctrl-secret", "TEXT_OF_THE_CONTROLLER_KEY");
		putchar('\n');
	}
}

/* The saved call that gave the export's subsystem this host, or NULL. */
static const json_t *find_host(const json_t *config, const struct disk *disk, const char *hostnqn)
{
	const json_t *host;

	for (size_t position = 0;
	     (host = find_call(config, &position, "nvmf_subsystem_add_host", NULL, "host", hostnqn));) {
		if (strcmp(param_string(host, "nqn"), disk->nqn) == 0)
			break;
	}
	return host;
}

/* A host keeps each key that is not given anew. */
static void plan_host_update(struct plan *plan, const struct disk *disk, const json_t *host,
			     const json_t *params, const json_t *config)
{
	const json_t *saved = find_host(config, disk, json_string_value(host));

	if (!saved) {
		plan_add(plan, "nvmf_subsystem_add_host", host_params(disk, host, params));
	} else if (has_keys(params)) {
		json_t *keys = host_params(disk, host, params);

		plan->is_incomplete |= json_object_update_missing(keys, (json_t *)saved) < 0;
		plan_add(plan, "nvmf_subsystem_set_keys", host_params(disk, host, keys));
		json_decref(keys);
	}
}

/* Whether it listens at the address. Without --listen any address will do, and disk->address becomes it. */
static bool find_listener(const json_t *config, struct disk *disk, const json_t *params)
{
	bool is_secure = param_string(params, "psk");
	const json_t *listener;
	struct error ignored;

	for (size_t position = 0; (listener = find_call(config, &position, "nvmf_subsystem_add_listener",
							NULL, "nqn", disk->nqn));) {
		const json_t *saved = json_object_get(listener, "listen_address");
		struct nvme_address address = { 0 };

		text_copy(address.traddr, sizeof(address.traddr), param_string(saved, "traddr"));
		text_copy(address.trsvcid, sizeof(address.trsvcid),
			  param_string(saved, "trsvcid") ? param_string(saved, "trsvcid") : "");
		if (nvme_trtype_parse(&address.trtype, param_string(saved, "trtype"), &ignored) < 0 ||
		    nvme_address_normalize(&address, &ignored) < 0 ||
		    (is_secure && !param_boolean(listener, "secure_channel", false)))
			continue;
		if (!param_string(params, "listen") || nvme_address_equal(&address, &disk->address)) {
			disk->address = address;
			return true;
		}
	}
	return false;
}

/* Anything but the subsystem's listeners and hosts is fixed when it is first exported. */
static int check_update(const struct disk *disk, const json_t *params, const json_t *config,
			struct error *error)
{
	static const char *const access[] = { "file",	    "listen",		"trtype",
					      "allow_host", "allow_user",	"allow_any_host",
					      "dhchap_key", "dhchap_ctrlr_key", "psk",
					      "force" };
	const json_t *bdev = find_bdev(config, disk->bdev);
	const char *uuid = param_string(bdev, "uuid");
	const char *name;
	json_t *value;

	json_object_foreach((json_t *)params, name, value) {
		bool is_fine =
			json_is_false(value) || json_equal(value, json_object_get(bdev, name)) ||
			(strcmp(name, "nqn") == 0 && strcmp(json_string_value(value), disk->nqn) == 0) ||
			(strcmp(name, "uuid") == 0 && uuid &&
			 strcasecmp(json_string_value(value), uuid) == 0);

		for (size_t i = 0; i < ARRAY_SIZE(access); i++)
			is_fine |= strcmp(name, access[i]) == 0;
		if (!is_fine)
			return error_set(
				error, -EEXIST,
				"%s is exported already, as %s, and '%s' cannot change. To change it, "
				"unexport the disk, and give its hosts and keys to export again%s%s",
				disk->path, disk->nqn, name,
				uuid ? ". Hosts keep their disk with --uuid " : "", uuid ? uuid : "");
	}
	return 0;
}

static bool has_host_with_psk(const json_t *config, const struct disk *disk)
{
	const json_t *host;

	for (size_t position = 0;
	     (host = find_call(config, &position, "nvmf_subsystem_add_host", NULL, "nqn", disk->nqn));) {
		if (param_string(host, "psk"))
			return true;
	}
	return false;
}

static bool is_open_to_all_users(const json_t *subsystem)
{
	const char *first =
		json_string_value(json_array_get(json_object_get(subsystem, "loopback_users"), 0));

	return first && strcmp(first, "any") == 0;
}

/* It loosens only what a flag names. The listener comes last, as in a first export. */
static int plan_update(struct plan *plan, struct disk *disk, const json_t *params, const json_t *config,
		       struct error *error)
{
	const json_t *hosts = json_object_get(params, "allow_host");
	const json_t *subsystem =
		find_call(config, &(size_t){ 0 }, "nvmf_create_subsystem", NULL, "nqn", disk->nqn);
	bool has_any = param_boolean(params, "allow_any_host", false);
	bool listens = find_listener(config, disk, params);

	if (check_update(disk, params, config, error) < 0)
		return error->code;
	if (!listens && !param_string(params, "psk") && has_host_with_psk(config, disk))
		return error_set(error, -EINVAL, "%s is exported with TLS; give --allow-host and --psk again",
				 disk->path);
	if (!listens && param_string(params, "psk") && !param_string(params, "listen"))
		return error_set(error, -EINVAL, "%s is exported without TLS; give --listen a port for TLS",
				 disk->path);
	for (size_t i = 0; i < json_array_size(hosts); i++)
		plan_host_update(plan, disk, json_array_get(hosts, i), params, config);
	if ((hosts || has_any) && has_any != param_boolean(subsystem, "allow_any_host", false))
		plan_add(plan, "nvmf_subsystem_allow_any_host",
			 json_pack("{s:s, s:b}", "nqn", disk->nqn, "allow_any_host", has_any));
	/* What --allow-any-host gave to all local users, --allow-host takes back. */
	if (has_any || json_object_get(params, "allow_user") || (hosts && is_open_to_all_users(subsystem)))
		plan_add(plan, "heddle_set_loopback_users",
			 json_pack("{s:s, s:O}", "nqn", disk->nqn, "loopback_users", disk->users));
	if (!listens)
		plan_listener(plan, disk, param_string(params, "psk"));
	if (plan->steps || plan->is_incomplete)
		return 0;
	return error_set(error, -EEXIST, "%s is exported already, as %s", disk->path, disk->nqn);
}

/* Only for a first export: after that, hosts may write any header on a raw disk. */
static int check_format(const struct disk *disk, const json_t *params, struct error *error)
{
	const char *format = param_boolean(params, "force", false) ? NULL : image_format(disk->path);

	if (!format)
		return 0;
	return error_set(error, -EINVAL,
			 "%s is a %s image, and hosts would see that format instead of the disk in it. "
			 "Convert it with 'qemu-img convert -O raw'; or, if it is a raw disk to which a host "
			 "wrote this header, add --force",
			 disk->path, format);
}

/* A change of access that is meant for the disk at the path must not open another one. */
static int check_same_disk(const struct disk *disk, const char *saved, struct error *error)
{
	struct stat ours, theirs;

	if (strcmp(disk->path, saved) == 0 || stat(disk->path, &ours) < 0)
		return 0;
	if (stat(saved, &theirs) == 0 && file_is_same(&ours, &theirs))
		return 0;
	return error_set(error, -EEXIST,
			 "%s was exported when it led to another disk, which is %s now. Give that path to "
			 "change its export, or export this disk by %s",
			 disk->path, saved,
			 strcmp(disk->path, disk->filename) != 0 ? disk->filename : "another path");
}

static int plan_export_or_update(struct plan *plan, struct disk *disk, const json_t *params,
				 const json_t *config, struct error *error)
{
	const json_t *bdev = find_by_filename(config, disk);

	if (bdev)
		text_copy(disk->bdev, sizeof(disk->bdev), param_string(bdev, "name"));
	else
		bdev = find_bdev(config, disk->bdev);

	const char *nqn = bdev ? find_nqn(config, disk->bdev) : NULL;

	if (nqn) {
		text_copy(disk->nqn, sizeof(disk->nqn), nqn);
		if (check_same_disk(disk, param_string(bdev, "filename"), error) < 0)
			return error->code;
		return plan_update(plan, disk, params, config, error);
	}
	if (check_format(disk, params, error) < 0)
		return error->code;
	plan_export(plan, disk, params);
	return 0;
}

/* Unlike an import, an export gives no cause to suspect nvmet, so it goes ahead where it cannot tell. */
static bool is_served_by_nvmet(const char *path, struct error *error)
{
	struct stat status;

	return stat(path, &status) == 0 && kernel_target_check_unused(path, &status, error) == -EBUSY;
}

static int run_export(struct client *client, const json_t *params, struct error *error)
{
	struct disk disk;
	struct plan plan = { 0 };
	json_t *config = NULL;

	if (read_address(params, &disk.address, error) < 0 || check_nqns(params, error) < 0 ||
	    check_access(params, &disk.address, error) < 0 ||
	    plan_absolute_path(param_string(params, "file"), disk.path, error) < 0 ||
	    is_served_by_nvmet(disk.path, error))
		return error->code;
	device_link(disk.path, disk.filename);
	name_bdev(&disk);
	name_subsystem(&disk, param_string(params, "nqn"));

	int result = read_users(params, &disk, error);

	if (result == 0 && !client->is_dry_run)
		result = fetch_config(client, &config, error);
	if (result == 0)
		result = plan_export_or_update(&plan, &disk, params, config, error);
	json_decref(config);
	result = plan_finish(&plan, result, client, error);
	json_decref(disk.users);
	if (result == 0 && !client->is_dry_run)
		print_connect_lines(&disk, params);
	return result;
}

static const struct param export_params[] = {
	PARAM_STRING("file", NULL, "A file or a block device.", .traits = REQUIRED),
	PARAM_STRING("listen", NULL,
		     "ADDRESS, ADDRESS:PORT or [ADDRESS]:PORT. " LOOPBACK
		     " and ::1 are open to the kernel, root, the daemon's user and you. Any other address "
		     "needs one of the next two.",
		     DEFAULT_STRING(LOOPBACK ":" NVME_DEFAULT_PORT)),
	PARAM_STRINGS("allow_host", NULL, "The NQN of a host that may connect. It may be repeated."),
	PARAM_BOOLEAN("allow_any_host", NULL, "Let every host and every local user connect.",
		      .traits = CLI_SWITCH),
	PARAM_STRINGS("allow_user", NULL,
		      "Another local user who may connect over loopback. It may be repeated."),
	PARAM_DHCHAP_KEY,
	PARAM_DHCHAP_CTRLR_KEY,
	PARAM_PSK(NULL),
	PARAM_STRING("trtype", "-t", "The transport.", DEFAULT_STRING("TCP"), .choices = "TCP RDMA"),
	PARAM_STRING("nqn", NULL, "Default: the UUID form, derived from the machine and the path."),
	PARAM_U32("block_size", NULL, FILE_BLOCK_SIZE_HELP),
	PARAM_BOOLEAN("readonly", NULL, "Refuse writes.", .traits = CLI_SWITCH),
	PARAM_STRING(
		"uuid", NULL,
		"The disk's UUID, as to keep it after a move. Default: one that follows from the storage."),
	PARAM_BOOLEAN("write_cache", NULL,
		      "Acknowledge writes before they are durable. A power cut may lose them.",
		      .traits = CLI_SWITCH),
	PARAM_BOOLEAN("force", NULL,
		      "Serve what looks like a qcow2, VMDK or VHDX image as a raw disk, and allow a block "
		      "size above both 4096 and the storage's physical one.",
		      .traits = CLI_SWITCH),
	{ 0 },
};

const struct command command_export = {
	{ "export", .help = "Serve a file or a block device, or add to its export, and print how to connect.",
	  .positionals = "file", .params = export_params },
	run_export,
};
