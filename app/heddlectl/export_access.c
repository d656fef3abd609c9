/* Who can reach an export, and where. An update loosens only what a flag names, and never drops a key. */
#include <errno.h>
#include <pwd.h>
#include <string.h>
#include <unistd.h>

#include "command.h"
#include "export.h"
#include "schema/export.h"
#include "state_folder.h"
#include "util/text.h"
#include "util/uuid.h"

#define LOOPBACK "127.0.0.1"
#define MACHINE_SIZE 64

/* A subsystem with a name of the user's may get more disks, and cannot grow later. */
#define SHARED_MAX_NAMESPACES 1024

/* "ADDRESS", "ADDRESS:PORT", "[ADDRESS]:PORT" or ":PORT". */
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
	if (strcmp(address->traddr, "localhost") == 0 || (has_port && length == 0))
		text_copy(address->traddr, sizeof(address->traddr), LOOPBACK);
	text_copy(address->trsvcid, sizeof(address->trsvcid), has_port ? colon + 1 : "");
	if (nvme_trtype_parse(&address->trtype, trtype, error) < 0)
		return error->code;
	return nvme_address_normalize(address, error) < 0 ? error_prefix(error, "--listen %s", text) : 0;
}

static json_t *read_users(const struct export *export, struct error *error)
{
	json_t *users =
		json_pack("[o]", export_has(export, "allow_any_host") ? json_string("any")
								      : json_sprintf("%u", client_user()));
	json_t *name;
	size_t i;

	error_format_errno(error, -ENOMEM, "--allow-user");
	json_array_foreach(json_object_get(export->params, "allow_user"), i, name) {
		const struct passwd *user = getpwnam(json_string_value(name));
		uint64_t id = user ? user->pw_uid : 0;

		if (!user && !text_to_number(json_string_value(name), UINT32_MAX - 1, &id))
			error_format(error, -ENOENT, "--allow-user: there is no user '%s'",
				     json_string_value(name));
		else if (json_array_append_new(users, json_sprintf("%u", (uid_t)id)) == 0)
			continue;
		json_decref(users);
		return NULL;
	}
	return users;
}

/* The daemon would refuse bad NQNs too, but in SPDK's words, which call it an internal error. */
int export_read_access(struct export *export, struct error *error)
{
	const json_t *params = export->params;
	bool has_hosts = export_has(export, "allow_host");
	json_t *host;
	size_t i;

	if (read_address(params, &export->address, error) < 0)
		return error->code;
	if (param_string(params, "nqn") && nvme_nqn_check(param_string(params, "nqn"), error) < 0)
		return error_prefix(error, "--nqn");
	json_array_foreach(json_object_get(params, "allow_host"), i, host) {
		if (nvme_nqn_check(json_string_value(host), error) < 0)
			return error_prefix(error, "--allow-host");
	}
	if (export_has(export, "allow_any_host") && (has_hosts || export_has(export, "allow_user")))
		return error_set(error, -EINVAL, "give either %s or --allow-any-host, not both",
				 has_hosts ? "--allow-host" : "--allow-user");
	if (export_has_key_flag(export) && !has_hosts)
		return error_set(error, -EINVAL, "a key belongs to a host; add --allow-host with its NQN");
	export->is_secure = export_has(export, "psk") || export_has(export, "tls");

	json_t *users = read_users(export, error);

	json_decref(users);
	return users ? 0 : error->code;
}

/* Checks against the subsystem */

static bool has_host_with(const struct export *export, const char *use)
{
	saved_for_each(host, export->config, "nvmf_subsystem_add_host", "nqn", export->nqn) {
		if (param_string(host, use))
			return true;
	}
	return false;
}

bool export_has_keys(const json_t *config, const char *nqn)
{
	saved_for_each(host, config, "nvmf_subsystem_add_host", "nqn", nqn) {
		if (param_string(host, "psk") || param_string(host, "dhchap_key"))
			return true;
	}
	return false;
}

/* Without --listen any of its addresses will do, and becomes the export's. */
static void find_listener(struct export *export)
{
	struct nvme_address address;

	saved_for_each(listener, export->config, "nvmf_subsystem_add_listener", "nqn", export->nqn) {
		if (!saved_address(listener, &address) ||
		    (export->is_secure && !param_boolean(listener, "secure_channel", false)) ||
		    (export_has(export, "trtype") && address.trtype != export->address.trtype))
			continue;
		if (!export_has(export, "listen") || nvme_address_equal(&address, &export->address)) {
			export->address = address;
			export->listens = true;
			return;
		}
	}
}

/* An NQN is only a claim, so one host without a key would open the disk to whoever knows that NQN. */
static int check_keys_stay(const struct export *export, struct error *error)
{
	bool has_tls = has_host_with(export, "psk");
	json_t *host;
	size_t i;

	if (!export_has_keys(export->config, export->nqn) ||
	    (has_tls ? export->is_secure : export_has_key_flag(export)))
		return 0;
	if (export_has(export, "allow_any_host") &&
	    !param_boolean(export->subsystem, "allow_any_host", false))
		return error_set(
			error, -EPERM,
			"%s is protected by keys, which --allow-any-host would undo. If you mean that, "
			"call nvmf_subsystem_allow_any_host",
			export->nqn);
	json_array_foreach(json_object_get(export->params, "allow_host"), i, host) {
		if (!saved_find_host(export->config, export->nqn, json_string_value(host)))
			return error_set(
				error, -EPERM,
				"%s is protected by keys, and %s would get in without %s. Add %s; or, "
				"if you mean that, call nvmf_subsystem_add_host",
				export->nqn, json_string_value(host), has_tls ? "TLS" : "one",
				has_tls ? "--tls" : "--dhchap");
	}
	return 0;
}

/* The hosts and their keys went with unexport, which is the way to change some flags. */
static int check_keys_return(const struct export *export, struct error *error)
{
	const struct disk *disk = &export->disk;

	if (disk->has_bdev || export_has_key_flag(export) || export_has(export, "force") ||
	    export_has_keys(export->config, export->nqn) ||
	    (export_has(export, "size") && access(disk->path, F_OK) < 0) ||
	    !state_folder_had_keys(export->state_folder, disk->filename))
		return 0;
	return error_set(error, -EPERM,
			 "%s was protected by keys until it was unexported. Give --allow-host with --dhchap "
			 "or --tls again; or, to serve it without keys, add --force",
			 disk->path);
}

int export_check_access(struct export *export, struct error *error)
{
	const struct nvme_address *address = &export->address;
	bool is_closed = export->subsystem && !param_boolean(export->subsystem, "allow_any_host", false);
	bool has_tls = has_host_with(export, "psk");

	find_listener(export);
	if (check_keys_stay(export, error) < 0 || check_keys_return(export, error) < 0)
		return error->code;
	if (export->listens)
		return 0;
	if (!export->is_secure && has_tls)
		return error_set(error, -EINVAL, "%s is exported with TLS; give --allow-host and --tls again",
				 export->nqn);
	if (export->is_secure && !export_has(export, "listen") &&
	    saved_find(export->config, "nvmf_subsystem_add_listener", "nqn", export->nqn))
		return error_set(error, -EINVAL, "%s is exported without TLS; give --listen a port for TLS",
				 export->nqn);

	/* Only over TCP can the daemon tell which user has connected. */
	if (is_closed || export_has(export, "allow_host") || export_has(export, "allow_any_host") ||
	    (address->trtype == NVME_TRTYPE_TCP &&
	     (strcmp(address->traddr, LOOPBACK) == 0 || strcmp(address->traddr, "::1") == 0)))
		return 0;
	return error_set(error, -EPERM,
			 "whoever reaches %s could read and write the disk; add --allow-host with the host's "
			 "NQN (its /etc/nvme/hostnqn), or --allow-any-host",
			 address->traddr);
}

/* The subsystem and its hosts */

/*
 * The machine is part of it, because a host that saw the same NQN on two machines would take them for two
 * paths to one disk. Hosts have these names in their own configuration, so they never change.
 */
struct uuid export_derive_uuid(const struct disk *disk)
{
	char text[MACHINE_SIZE + PATH_MAX] = "";

	if (text_read_line(text, MACHINE_SIZE, "/etc/machine-id") < 0 || !*text)
		gethostname(text, MACHINE_SIZE - 1);
	text_copy(text + strlen(text), PATH_MAX, *disk->path ? disk->path : disk->bdev);
	return uuid_derive(text, strlen(text));
}

static int create_subsystem(struct export *export, json_t *users, struct error *error)
{
	const json_t *params = export->params;
	struct uuid uuid = export_derive_uuid(&export->disk);
	bool has_ana = export_has(export, "ana") || export_has(export, "ana_state");
	bool is_shared = export_has(export, "nqn") || export_has(export, "nsid");
	char serial[2 * sizeof(uuid.bytes) + 1];

	text_from_bytes(serial, uuid.bytes, EXPORT_SERIAL_LENGTH / 2);
	return undo_call(
		&export->undo, "nvmf_create_subsystem",
		json_pack("{s:s, s:s, s:s, s:b, s:O, s:o*, s:o*, s:O*, s:O*}", "nqn", export->nqn,
			  "serial_number", serial, "model_number", EXPORT_MODEL_NUMBER, "allow_any_host",
			  !export_has(export, "allow_host"), "loopback_users", users, "max_namespaces",
			  is_shared ? json_integer(SHARED_MAX_NAMESPACES) : NULL, "ana_reporting",
			  has_ana ? json_true() : NULL, "min_cntlid", json_object_get(params, "min_cntlid"),
			  "max_cntlid", json_object_get(params, "max_cntlid")),
		error);
}

/* A host keeps each key that is not given anew. */
static int admit_host(struct export *export, const char *hostnqn, struct error *error)
{
	const json_t *saved = saved_find_host(export->config, export->nqn, hostnqn);
	json_t *before =
		json_pack("{s:s, s:s, s:s*, s:s*, s:s*}", "nqn", export->nqn, "host", hostnqn, "dhchap_key",
			  param_string(saved, "dhchap_key"), "dhchap_ctrlr_key",
			  param_string(saved, "dhchap_ctrlr_key"), "psk", param_string(saved, "psk"));
	json_t *host = json_copy(before);
	int result = export_choose_keys(export, host, error);

	if (result == 0 && !(saved && json_equal(host, before)))
		result = undo_call(&export->undo,
				   saved ? "nvmf_subsystem_set_keys" : "nvmf_subsystem_add_host",
				   json_incref(host), error);
	json_decref(host);
	json_decref(before);
	return result;
}

static bool is_open_to_all_users(const json_t *subsystem)
{
	const char *first =
		json_string_value(json_array_get(json_object_get(subsystem, "loopback_users"), 0));

	return first && strcmp(first, "any") == 0;
}

static int update_subsystem(struct export *export, json_t *users, struct error *error)
{
	bool has_hosts = export_has(export, "allow_host");
	bool has_any = export_has(export, "allow_any_host");

	if ((has_hosts || has_any) && has_any != param_boolean(export->subsystem, "allow_any_host", false) &&
	    undo_call(&export->undo, "nvmf_subsystem_allow_any_host",
		      json_pack("{s:s, s:b}", "nqn", export->nqn, "allow_any_host", has_any), error) < 0)
		return error->code;

	/* What --allow-any-host gave to all local users, --allow-host takes back. */
	if (!(has_any || export_has(export, "allow_user") ||
	      (has_hosts && is_open_to_all_users(export->subsystem))) ||
	    json_equal(users, json_object_get(export->subsystem, "loopback_users")))
		return 0;
	return undo_call(&export->undo, "heddle_set_loopback_users",
			 json_pack("{s:s, s:O}", "nqn", export->nqn, "loopback_users", users), error);
}

int export_admit(struct export *export, struct error *error)
{
	const json_t *hosts = json_object_get(export->params, "allow_host");
	json_t *users = read_users(export, error);
	int result = users ? 0 : error->code;

	if (result == 0 && !export->subsystem)
		result = create_subsystem(export, users, error);
	for (size_t i = 0; result == 0 && i < json_array_size(hosts); i++)
		result = admit_host(export, json_string_value(json_array_get(hosts, i)), error);
	if (result == 0 && export->subsystem)
		result = update_subsystem(export, users, error);
	json_decref(users);
	return result;
}

/* Listeners */

json_t *export_listener_params(const char *nqn, const struct nvme_address *address)
{
	return json_pack("{s:s, s:{s:s, s:s, s:s}}", "nqn", nqn, "listen_address", "trtype",
			 nvme_trtype_name(address->trtype), "traddr", address->traddr, "trsvcid",
			 address->trsvcid);
}

/* Takes over `params`. Another client may make the transport at the same time. */
static int add_listener(struct export *export, enum nvme_trtype trtype, json_t *params, struct error *error)
{
	const char *name = nvme_trtype_name(trtype);

	if (!saved_find(export->config, "nvmf_create_transport", "trtype", name) &&
	    undo_call(&export->undo, "nvmf_create_transport", json_pack("{s:s}", "trtype", name), error) <
		    0 &&
	    !strstr(error->message, "already exists")) {
		json_decref(params);
		return error->code;
	}
	return undo_call(&export->undo, "nvmf_subsystem_add_listener", params, error);
}

static bool is_wildcard(const char *traddr)
{
	return strcmp(traddr, "0.0.0.0") == 0 || strcmp(traddr, "::") == 0;
}

/* Whether the discovery subsystem listens at this IP address, on the port if one is given. */
static bool has_discovery(const struct export *export, const char *port)
{
	struct nvme_address address;

	saved_for_each(listener, export->config, "nvmf_subsystem_add_listener", "nqn", NVME_DISCOVERY_NQN) {
		if (saved_address(listener, &address) && address.trtype == NVME_TRTYPE_TCP &&
		    address.adrfam == export->address.adrfam &&
		    (is_wildcard(address.traddr) || strcmp(address.traddr, export->address.traddr) == 0) &&
		    (!port || strcmp(address.trsvcid, port) == 0))
			return true;
	}
	return false;
}

/* Discovery also answers on the export's own port, so a port 8009 that is taken is no failure. */
static int open_discovery(struct export *export, struct error *error)
{
	struct nvme_address address = export->address;
	bool is_announced = export_has(export, "mdns");

	if (has_discovery(export, EXPORT_DISCOVERY_PORT) ||
	    !param_boolean(export->params, "discovery", address.trtype == NVME_TRTYPE_TCP || is_announced))
		return 0;
	address.trtype = NVME_TRTYPE_TCP;
	text_copy(address.trsvcid, sizeof(address.trsvcid), EXPORT_DISCOVERY_PORT);

	json_t *params = export_listener_params(NVME_DISCOVERY_NQN, &address);
	int result = export->address.trtype == NVME_TRTYPE_TCP
			     ? undo_call(&export->undo, "nvmf_subsystem_add_listener", params, error)
			     : add_listener(export, NVME_TRTYPE_TCP, params, error);

	if (result == 0 || result == -EINTR || !export->client->stream ||
	    (is_announced && !has_discovery(export, NULL)))
		return result;
	complain("discovery does not answer on port " EXPORT_DISCOVERY_PORT ": %s", error->message);
	return 0;
}

int export_listen(struct export *export, struct error *error)
{
	const char *state = param_string(export->params, "ana_state");

	if (!export->listens) {
		json_t *params = export_listener_params(export->nqn, &export->address);

		if (export->is_secure)
			json_object_set_new(params, "secure_channel", json_true());
		if (state)
			json_object_set_new(params, "ana_states",
					    json_pack("[{s:I, s:s}]", "ana_group",
						      (json_int_t) export->ana_group, "ana_state", state));
		if (add_listener(export, export->address.trtype, params, error) < 0)
			return error->code;
	}
	if (open_discovery(export, error) < 0)
		return error->code;
	if (!export_has(export, "mdns") || saved_find(export->config, "nvmf_publish_mdns_prr", NULL, NULL))
		return 0;
	return undo_call(&export->undo, "nvmf_publish_mdns_prr", json_object(), error);
}
