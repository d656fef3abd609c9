/* import-nvmet: turns a file of `nvmetcli save` into calls, so that hosts reconnect to the same disks. */
#include <arpa/inet.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "kernel_target.h"
#include "key_file.h"
#include "nvme/socket_address.h"
#include "plan_check.h"
#include "schema/config.h"
#include "schema/words.h"
#include "util/defaults.h"
#include "util/text.h"
#include "util/uuid.h"

#define NO_NGUID "00000000000000000000000000000000"
#define LARGEST_FILE_BLOCK 4096
#define DEFAULT_GROUP 1
#define KEY_NAME_SIZE 64

struct import {
	const json_t *root;
	const char *key_directory;
	bool assumes_no_keys;
	bool is_dry_run;
	json_t *key_files; /* For each path, whether this import made the file. */
	json_t *devices;   /* The identities of the files and devices so far, as keys. */
	struct plan plan;
	struct error *error;
};

/* configfs gives strings, and nvmetcli makes numbers of some. Anything else is -1, which no call takes. */
static json_int_t read_number(const json_t *object, const char *name, json_int_t fallback)
{
	const json_t *value = json_object_get(object, name);
	uint64_t number;

	if (json_is_string(value))
		return text_to_number(json_string_value(value), INT32_MAX, &number) ? (json_int_t)number : -1;
	if (json_is_boolean(value))
		return json_is_true(value);
	return !value ? fallback : json_is_integer(value) ? json_integer_value(value) : -1;
}

static int read_switch(const json_t *object, const char *name, bool fallback, struct error *error)
{
	json_int_t value = read_number(object, name, fallback);

	return value == 0 || value == 1 ? (int)value : error_set(error, -EINVAL, "'%s' must be 0 or 1", name);
}

/* One of another type would count as missing, and hosts would then find the disk changed. */
static int check_string(const json_t *object, const char *name, struct error *error)
{
	if (json_object_get(object, name) && !param_string(object, name))
		return error_set(error, -EINVAL, "'%s' must be a string", name);
	return 0;
}

/* The kernel pads these with spaces. NULL if there is none. */
static json_t *read_trimmed(const json_t *object, const char *name, const char *fallback)
{
	const char *text = param_string(object, name) ? param_string(object, name) : fallback;
	size_t length = text ? strlen(text) : 0;

	while (length > 0 && strchr(" \n", text[length - 1]))
		length--;
	return length ? json_stringn(text, length) : NULL;
}

static bool has_word(const json_t *object, const char *name, const char *words)
{
	return param_string(object, name) && words_find(words, param_string(object, name)) >= 0;
}

static json_int_t group_of(const json_t *namespace)
{
	return read_number(json_object_get(namespace, "ana"), "grpid",
			   read_number(namespace, "ana_grpid", DEFAULT_GROUP));
}

/* Calls `add` for each object of the array `name`, and puts its place before a failure. */
static int add_each(struct import *import, const json_t *parent, const char *name,
		    int (*add)(struct import *import, const json_t *parent, const json_t *item))
{
	const json_t *array = json_object_get(parent, name);

	if (array && !json_is_array(array))
		return error_set(import->error, -EINVAL, "'%s' must be an array", name);
	for (size_t i = 0; i < json_array_size(array); i++) {
		if (add(import, parent, json_array_get(array, i)) < 0)
			return error_prefix(import->error, "%s[%zu]", name, i);
	}
	return 0;
}

/* What nvmet takes and the target does not, though its --check opens nothing and so cannot know. */
static int check_storage(struct import *import, const char *path, const struct stat *status)
{
	bool is_device = S_ISBLK(status->st_mode);
	char identity[64];

	if (S_ISREG(status->st_mode) && status->st_size < MIN(status->st_blksize, LARGEST_FILE_BLOCK))
		return error_set(import->error, -EINVAL, "%s is smaller than one block", path);
	snprintf(identity, sizeof(identity), "%ju %ju",
		 (uintmax_t)(is_device ? status->st_rdev : status->st_dev),
		 (uintmax_t)(is_device ? 0 : status->st_ino));
	if (json_object_get(import->devices, identity))
		return error_set(import->error, -EBUSY,
				 "%s is in another namespace too; Heddle serves a disk as only one", path);
	if (json_object_set(import->devices, identity, json_true()) < 0)
		import->plan.is_incomplete = true;
	return 0;
}

/* nvmet gives a file the block size of its file system, up to 4096 bytes, and a device its own, as we do. */
static int add_namespace(struct import *import, const json_t *subsystem, const json_t *namespace)
{
	const json_t *device = json_object_get(namespace, "device");
	const char *nqn = param_string(subsystem, "nqn");
	const char *nguid = param_string(device, "nguid");
	json_int_t nsid = read_number(namespace, "nsid", -1);
	int is_enabled = read_switch(namespace, "enable", false, import->error);
	char path[PATH_MAX];
	struct stat status;

	if (is_enabled == 0)
		complain("namespace %lld of %s is not enabled, so it is left out", nsid, nqn);
	if (is_enabled <= 0)
		return is_enabled;
	if (!param_string(device, "path") || nsid <= 0)
		return error_set(import->error, -EINVAL, "it needs an 'nsid' and a 'device' with a 'path'");
	if (check_string(device, "nguid", import->error) < 0 ||
	    plan_absolute_path(param_string(device, "path"), path, import->error) < 0)
		return import->error->code;
	if (stat(path, &status) < 0)
		return error_set_errno(import->error, -errno, "cannot find %s", path);
	if (check_storage(import, path, &status) < 0)
		return import->error->code;
	/* A dry run is the check before nvmet is stopped. */
	if (!import->is_dry_run && kernel_target_check_unused(path, &status, import->error) < 0)
		return import->error->code;

	json_t *name = json_sprintf("%s:%lld", nqn, nsid);
	json_t *block_size =
		S_ISBLK(status.st_mode) ? NULL : json_integer(MIN(status.st_blksize, LARGEST_FILE_BLOCK));

	plan_add(&import->plan, "bdev_aio_create",
		 json_pack("{s:O, s:s, s:o*}", "name", name, "filename", path, "block_size", block_size));
	plan_add(&import->plan, "nvmf_subsystem_add_ns",
		 json_pack("{s:s, s:{s:o, s:I, s:O*, s:s, s:I}}", "nqn", nqn, "namespace", "bdev_name", name,
			   "nsid", nsid, "uuid", json_object_get(device, "uuid"), "nguid",
			   nguid ? nguid : NO_NGUID, "anagrpid", group_of(namespace)));
	return 0;
}

/*
 * `attribute` is configfs's name. nvmetcli saves it without "dhchap_", in an object of that name. Blank for a
 * host without that key, and NULL if the file does not tell.
 */
static const char *saved_key(const json_t *root, const char *hostnqn, const char *attribute)
{
	json_t *host;
	size_t i;

	json_array_foreach(json_object_get(root, "hosts"), i, host) {
		const char *saved = param_string(json_object_get(host, "dhchap"), strchr(attribute, '_') + 1);

		if (param_string(host, "nqn") && strcmp(param_string(host, "nqn"), hostnqn) == 0)
			return saved ? saved : param_string(host, attribute);
	}
	return NULL;
}

/* `text` is empty if there is no key. Returns false if neither the file nor nvmet tells. */
static bool find_key(const struct import *import, const char *hostnqn, const char *attribute,
		     char text[SECRET_SIZE])
{
	const char *saved = saved_key(import->root, hostnqn, attribute);
	bool is_in_kernel = kernel_target_read_key(hostnqn, attribute, text);

	if (saved && saved[strspn(saved, " \n")])
		text_copy(text, SECRET_SIZE, saved);
	else if (text[0] && import->is_dry_run)
		complain("the file lacks the %s of host %s, which 'nvmetcli clear' would delete; "
			 "remove only nvmet's ports and namespaces",
			 attribute, hostnqn);
	return saved || is_in_kernel;
}

/* Once for a host of several subsystems. The file of an earlier import will do. */
static int store_key(struct import *import, const char *name, const struct auth_key *key)
{
	char given[PATH_MAX];
	char path[PATH_MAX];

	if (!import->key_directory)
		return error_set(import->error, -EINVAL,
				 "Heddle keeps keys in files; name a directory for them with --key-dir");
	snprintf(given, sizeof(given), "%s/%s", import->key_directory, name);
	if (plan_absolute_path(given, path, import->error) < 0)
		return import->error->code;
	if (json_object_get(import->key_files, path))
		return 0;

	bool is_there = key_file_holds(path, key);
	bool is_new = !import->is_dry_run && !is_there;

	if (import->is_dry_run && !is_there && access(path, F_OK) == 0)
		return error_set(import->error, -EEXIST, "%s holds another key", path);
	if (import->is_dry_run && !is_there && access(import->key_directory, W_OK) < 0)
		return error_set_errno(import->error, -errno, "cannot make %s", path);
	if (is_new && key_file_create(path, key, import->error) < 0)
		return import->error->code;
	if (json_object_set_new(import->key_files, path, json_boolean(is_new)) < 0)
		import->plan.is_incomplete = true;
	plan_add(&import->plan, "keyring_file_add_key", json_pack("{s:s, s:s}", "name", name, "path", path));
	return 0;
}

/* Gives the key's name in the keyring, which is empty if the host has no such key. */
static int add_key(struct import *import, const char *hostnqn, const char *attribute,
		   char name[KEY_NAME_SIZE])
{
	struct uuid host = uuid_derive(hostnqn, strlen(hostnqn));
	char digits[UUID_TEXT_SIZE];
	char text[SECRET_SIZE];
	struct auth_key key;

	name[0] = '\0';
	/* A host notices by itself that the controller's key has gone, but not that its own is not asked for.
	 */
	if (!find_key(import, hostnqn, attribute, text) && strcmp(attribute, "dhchap_key") == 0 &&
	    !import->assumes_no_keys)
		return error_set(
			import->error, -ENOKEY,
			"neither the file nor nvmet tells whether this host has a key; "
			"give --assume-no-keys if it has none, or put its 'dhchap_key' into 'hosts'");
	if (!text[0])
		return 0;
	uuid_to_text(&host, digits);
	snprintf(name, KEY_NAME_SIZE, "%s-%s", attribute, digits);

	int result = auth_key_parse(&key, text, AUTH_KEY_DHCHAP, import->error);

	if (result == 0)
		result = store_key(import, name, &key);
	auth_key_wipe(&key);
	explicit_bzero(text, sizeof(text));
	return result < 0 ? error_prefix(import->error, "the %s of host %s", attribute, hostnqn) : 0;
}

/* Without a host's key nvmet does not authenticate, and so does not use the controller's. */
static int add_host(struct import *import, const json_t *subsystem, const json_t *host)
{
	const char *hostnqn = json_string_value(host);
	char controller_key[KEY_NAME_SIZE] = "";
	char key[KEY_NAME_SIZE];

	if (!hostnqn)
		return error_set(import->error, -EINVAL, "it must be a host's NQN");
	if (add_key(import, hostnqn, "dhchap_key", key) < 0 ||
	    (key[0] && add_key(import, hostnqn, "dhchap_ctrl_key", controller_key) < 0))
		return import->error->code;
	plan_add(&import->plan, "nvmf_subsystem_add_host",
		 json_pack("{s:s, s:s, s:s*, s:s*}", "nqn", param_string(subsystem, "nqn"), "host", hostnqn,
			   "dhchap_key", key[0] ? key : NULL, "dhchap_ctrlr_key",
			   controller_key[0] ? controller_key : NULL));
	return 0;
}

static json_int_t highest_identifier(const json_t *subsystem)
{
	json_int_t highest = SUBSYSTEM_DEFAULT_MAX_NAMESPACES;
	json_t *namespace;
	size_t i;

	json_array_foreach(json_object_get(subsystem, "namespaces"), i, namespace)
		highest = MAX(highest, MAX(read_number(namespace, "nsid", 0), group_of(namespace)));
	return highest;
}

static int check_subsystem(const json_t *subsystem, struct error *error)
{
	const json_t *attributes = json_object_get(subsystem, "attr");
	const json_t *passthru = json_object_get(subsystem, "passthru");

	if (!param_string(subsystem, "nqn"))
		return error_set(error, -EINVAL, "'nqn' is missing");
	if (check_string(attributes, "serial", error) < 0 || check_string(attributes, "model", error) < 0)
		return error->code;
	if (read_number(json_is_array(passthru) ? json_array_get(passthru, 0) : passthru, "enable", 0))
		return error_set(error, -ENOTSUP,
				 "'passthru' is not supported; export its namespaces as devices");
	if (read_number(attributes, "pi_enable", 0))
		return error_set(error, -ENOTSUP,
				 "'pi_enable' is not supported: Heddle has no protection information");
	return 0;
}

/* nvmet always reports ANA, and a host that reconnects goes on reading that log. */
static int add_subsystem(struct import *import, const json_t *root, const json_t *subsystem)
{
	const json_t *attributes = json_object_get(subsystem, "attr");
	int allows_any = read_switch(attributes, "allow_any_host", false, import->error);

	if (allows_any < 0 || check_subsystem(subsystem, import->error) < 0)
		return import->error->code;
	plan_add(&import->plan, "nvmf_create_subsystem",
		 json_pack("{s:s, s:o*, s:o*, s:b, s:I, s:b, s:I, s:I}", "nqn",
			   param_string(subsystem, "nqn"), "serial_number",
			   read_trimmed(attributes, "serial", NULL), "model_number",
			   read_trimmed(attributes, "model", "Linux"), "allow_any_host", allows_any,
			   "max_namespaces", highest_identifier(subsystem), "ana_reporting", true,
			   "min_cntlid", read_number(attributes, "cntlid_min", 1), "max_cntlid",
			   read_number(attributes, "cntlid_max", 0xffef)));
	if (add_each(import, subsystem, "allowed_hosts", add_host) < 0)
		return import->error->code;
	return add_each(import, subsystem, "namespaces", add_namespace);
}

static int check_address(const json_t *address, struct error *error)
{
	const char *trtype = param_string(address, "trtype");
	const char *treq = param_string(address, "treq");

	if (!has_word(address, "trtype", "tcp rdma"))
		return error_set(
			error, -ENOTSUP,
			"'addr.trtype' must be tcp or rdma, not '%s'; take other ports out of the file",
			trtype ? trtype : "");
	if ((treq && strcmp(treq, "required") == 0) || has_word(address, "tsas", "tls1.3"))
		return error_set(error, -ENOTSUP,
				 "'addr.treq' or 'addr.tsas' asks for TLS, which is not taken over");
	return 0;
}

static json_t *convert_address(const json_t *address)
{
	return json_pack("{s:O*, s:O*, s:O*, s:O*}", "trtype", json_object_get(address, "trtype"), "adrfam",
			 json_object_get(address, "adrfam"), "traddr", json_object_get(address, "traddr"),
			 "trsvcid", json_object_get(address, "trsvcid"));
}

/* A group that a port does not list is inaccessible through it, except the default group. */
static const char *state_of(const json_t *port, json_int_t group)
{
	json_t *listed;
	size_t i;

	json_array_foreach(json_object_get(port, "ana_groups"), i, listed) {
		const char *state = param_string(json_object_get(listed, "ana"), "state");

		if (state && read_number(listed, "grpid", -1) == group)
			return strcmp(state, "non-optimized") == 0 ? "non_optimized" : state;
	}
	return group == DEFAULT_GROUP ? "optimized" : "inaccessible";
}

static json_t *convert_states(const json_t *port, const json_t *subsystem)
{
	json_t *states = json_array();
	json_int_t highest = MIN(highest_identifier(subsystem), UINT16_MAX);
	json_t *namespace;
	size_t i;

	for (json_int_t group = 1; group <= highest; group++) {
		bool is_used = false;

		json_array_foreach(json_object_get(subsystem, "namespaces"), i, namespace)
			is_used |= group_of(namespace) == group;
		if (is_used && strcmp(state_of(port, group), "optimized") != 0)
			json_array_append_new(states, json_pack("{s:I, s:s}", "ana_group", group, "ana_state",
								state_of(port, group)));
	}
	return states;
}

/* nvmet leaves IPV6_V6ONLY to the kernel's default, so its TCP port on :: takes IPv4 too. Ours does not. */
static bool takes_both_families(const json_t *address)
{
	const char *traddr = param_string(address, "traddr");
	struct in6_addr binary;
	char only[8];

	return has_word(address, "trtype", "tcp") && traddr && inet_pton(AF_INET6, traddr, &binary) == 1 &&
	       IN6_IS_ADDR_UNSPECIFIED(&binary) &&
	       (text_read_line(only, sizeof(only), "/proc/sys/net/ipv6/bindv6only") < 0 ||
		strcmp(only, "1") != 0);
}

static void plan_listener(struct import *import, const json_t *port, const json_t *subsystem, json_t *address)
{
	plan_add(&import->plan, "nvmf_subsystem_add_listener",
		 json_pack("{s:O, s:o, s:o}", "nqn", json_object_get(subsystem, "nqn"), "listen_address",
			   address, "ana_states", convert_states(port, subsystem)));
}

static int add_listener(struct import *import, const json_t *port, const json_t *nqn)
{
	const json_t *address = json_object_get(port, "addr");
	json_t *subsystem;
	size_t i;

	json_array_foreach(json_object_get(import->root, "subsystems"), i, subsystem) {
		if (!json_equal(json_object_get(subsystem, "nqn"), nqn))
			continue;
		plan_listener(import, port, subsystem, convert_address(address));
		if (takes_both_families(address))
			plan_listener(import, port, subsystem,
				      json_pack("{s:s, s:s, s:s, s:O*}", "trtype", "tcp", "adrfam", "ipv4",
						"traddr", "0.0.0.0", "trsvcid",
						json_object_get(address, "trsvcid")));
		return 0;
	}
	return error_set(import->error, -EINVAL, "it names no subsystem of the file");
}

/* Takes over `params`. */
static void plan_once(struct import *import, const char *method, json_t *params)
{
	json_t *step;
	size_t i;

	json_array_foreach(import->plan.steps, i, step) {
		if (json_equal(json_object_get(step, "params"), params)) {
			json_decref(params);
			return;
		}
	}
	plan_add(&import->plan, method, params);
}

/* Only the address is tried, since nvmet has the port during a dry run. The target checks its form. */
static int check_local(const json_t *address, struct error *error)
{
	struct nvme_address local = { .trtype = NVME_TRTYPE_TCP, .trsvcid = "0" };
	union socket_address binary;
	struct error ignored;

	if (!param_string(address, "traddr") ||
	    !text_copy(local.traddr, sizeof(local.traddr), param_string(address, "traddr")) ||
	    nvme_address_normalize(&local, &ignored) < 0 ||
	    socket_address_from_nvme(&binary, &local, &ignored) < 0)
		return 0;

	int fd = socket(binary.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
	int code = fd < 0 || bind(fd, &binary.any, socket_address_length(&binary)) < 0 ? -errno : 0;

	if (fd >= 0)
		close(fd);
	return code ? error_set_errno(error, code, "cannot listen on %s", local.traddr) : 0;
}

/* Here referrals are not a port's own, so one that several ports have is added once. */
static int add_referral(struct import *import, const json_t *port, const json_t *referral)
{
	int is_enabled = read_switch(referral, "enable", false, import->error);

	if (is_enabled <= 0)
		return is_enabled;
	if (check_address(json_object_get(referral, "addr"), import->error) < 0)
		return import->error->code;
	plan_once(import, "nvmf_discovery_add_referral",
		  json_pack("{s:o}", "address", convert_address(json_object_get(referral, "addr"))));
	return 0;
}

static int add_port(struct import *import, const json_t *root, const json_t *port)
{
	const json_t *address = json_object_get(port, "addr");

	if (check_address(address, import->error) < 0)
		return import->error->code;
	if (import->is_dry_run && json_array_size(json_object_get(port, "subsystems")) > 0 &&
	    check_local(address, import->error) < 0)
		return import->error->code;
	plan_once(import, "nvmf_create_transport",
		  json_pack("{s:s}", "trtype", has_word(address, "trtype", "tcp") ? "tcp" : "rdma"));
	if (add_each(import, port, "referrals", add_referral) < 0)
		return import->error->code;
	return add_each(import, port, "subsystems", add_listener);
}

static int plan_import(struct import *import)
{
	if (!json_object_get(import->root, "subsystems") || !json_object_get(import->root, "ports"))
		return error_set(import->error, -EINVAL,
				 "it must have 'ports' and 'subsystems', as nvmetcli saves it");
	if (add_each(import, import->root, "subsystems", add_subsystem) < 0)
		return import->error->code;
	if (add_each(import, import->root, "ports", add_port) < 0)
		return import->error->code;
	return import->is_dry_run ? plan_check(&import->plan, import->error) : 0;
}

static void remove_new_files(json_t *key_files)
{
	const char *path;
	json_t *is_new;

	json_object_foreach(key_files, path, is_new) {
		if (json_is_true(is_new))
			unlink(path);
	}
}

static int import_nvmet(struct client *client, const json_t *params, struct error *error)
{
	const char *path = param_string(params, "file");
	json_t *root;

	if (config_read_json(path, &root, error) < 0)
		return error->code;

	struct import import = {
		.root = root,
		.key_directory = param_string(params, "key_dir"),
		.assumes_no_keys = json_is_true(json_object_get(params, "assume_no_keys")),
		.is_dry_run = client->is_dry_run,
		.key_files = json_object(),
		.devices = json_object(),
		.error = error,
	};
	int result = plan_finish(&import.plan, plan_import(&import), client, error);

	if (result < 0) {
		remove_new_files(import.key_files);
		error_prefix(error, "%s", path);
	} else if (!client->is_dry_run) {
		printf("Subsystems imported: %zu. 'heddlectl status' shows them.\n",
		       json_array_size(json_object_get(root, "subsystems")));
	}
	json_decref(import.devices);
	json_decref(import.key_files);
	json_decref(root);
	return result;
}

static const struct param import_params[] = {
	PARAM_STRING("file", NULL, "What 'nvmetcli save' wrote, usually /etc/nvmet/config.json.",
		     .traits = REQUIRED),
	PARAM_STRING("key_dir", NULL, "A directory for the hosts' DH-HMAC-CHAP keys, if they have any."),
	PARAM_BOOLEAN("assume_no_keys", NULL,
		      "Admit a host without authentication if neither the file nor nvmet tells whether it "
		      "has a key.",
		      .traits = CLI_SWITCH),
	{ 0 },
};

const struct command command_import_nvmet = {
	{ "import-nvmet", .help = "Take over the configuration of Linux's target: all of it, or nothing.",
	  .positionals = "file", .params = import_params },
	import_nvmet,
};
