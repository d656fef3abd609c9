/* The sections of `status` about who may connect, where and how, and who has. */
#include <pwd.h>
#include <stdlib.h>
#include <string.h>

#include "host_keys.h"
#include "nvme/address.h"
#include "status.h"

static bool listens_only_on_loopback(const json_t *subsystem)
{
	json_t *address;
	size_t i;

	json_array_foreach(json_object_get(subsystem, "listen_addresses"), i, address) {
		const char *traddr = param_string(address, "traddr");

		if (strcmp(param_string(address, "trtype"), "TCP") != 0 || !nvme_traddr_is_loopback(traddr))
			return false;
	}
	return true;
}

/* The limit on users holds only over loopback, so "any" stays where there is another way in. */
static const char *format_access(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	const json_t *users = json_object_get(row, "loopback_users");
	json_t *id;
	size_t i;

	if (!param_boolean(row, "allow_any_host", false))
		status_append(text, "%d", (int)param_number(row, member, 0));
	else if (!users || !param_boolean(row, "only_on_loopback", false))
		status_append(text, "any");
	if (users)
		status_append(text, "%slocal users: root, the daemon's", *text ? "; on loopback, " : "");
	json_array_foreach(users, i, id) {
		uid_t uid = (uid_t)strtoul(json_string_value(id), NULL, 10);
		const struct passwd *user = getpwuid(uid);

		if (uid != 0)
			status_append(text, ", %s", user ? user->pw_name : json_string_value(id));
	}
	return text;
}

/* A subsystem may be deleted between two queries. Then the answer is NULL, which counts as empty. */
static json_t *ask_about(const struct status *status, const char *method, const json_t *subsystem)
{
	struct error unused;

	return client_query(status->client, method, json_pack("{s:s}", "nqn", param_string(subsystem, "nqn")),
			    &unused);
}

static int collect_subsystems(const struct status *status, json_t *rows, struct error *error)
{
	json_t *subsystem;
	size_t i;

	json_array_foreach(status->subsystems, i, subsystem) {
		if (!json_object_get(subsystem, "namespaces"))
			continue;

		json_t *controllers = ask_about(status, "nvmf_subsystem_get_controllers", subsystem);

		json_array_append_new(
			rows, json_pack("{s:s, s:s, s:b, s:i, s:O*, s:b, s:i}", "nqn",
					param_string(subsystem, "nqn"), "serial_number",
					param_string(subsystem, "serial_number"), "allow_any_host",
					param_boolean(subsystem, "allow_any_host", false), "allowed_hosts",
					(int)json_array_size(json_object_get(subsystem, "hosts")),
					"loopback_users", json_object_get(subsystem, "loopback_users"),
					"only_on_loopback", listens_only_on_loopback(subsystem),
					"controllers", (int)json_array_size(controllers)));
		json_decref(controllers);
	}
	return 0;
}

const struct status_section status_subsystems = {
	.name = "subsystems",
	.columns = STATUS_COLUMNS({ "SUBSYSTEM", "nqn", NULL }, { "SERIAL", "serial_number", NULL },
				  { "ALLOWED HOSTS", "allowed_hosts", format_access },
				  { "CONNECTED", "controllers", NULL }),
	.collect = collect_subsystems,
};

/* The states of those ANA groups that have a namespace. */
static json_t *describe_states(const json_t *subsystem, const json_t *listener)
{
	const json_t *groups = json_object_get(listener, "ana_states");
	json_t *states = groups ? json_array() : NULL;
	json_t *namespace;
	size_t i;

	json_array_foreach(groups ? json_object_get(subsystem, "namespaces") : NULL, i, namespace) {
		const json_t *group =
			json_array_get(groups, (size_t)param_number(namespace, "anagrpid", 0) - 1);

		json_array_append_new(states,
				      json_pack("{s:O, s:O}", "nsid", json_object_get(namespace, "nsid"),
						"ana_state", json_object_get(group, "ana_state")));
	}
	return states;
}

static int collect_listeners(const struct status *status, json_t *rows, struct error *error)
{
	json_t *subsystem, *listener;
	size_t i, j;

	json_array_foreach(status->subsystems, i, subsystem) {
		json_t *listeners = ask_about(status, "nvmf_subsystem_get_listeners", subsystem);

		json_array_foreach(listeners, j, listener) {
			json_t *row = json_pack("{s:s, s:b, s:o*}", "nqn", param_string(subsystem, "nqn"),
						"tls", param_boolean(listener, "secure_channel", false),
						"ana", describe_states(subsystem, listener));

			json_object_update(row, json_object_get(listener, "address"));
			json_array_append_new(rows, row);
		}
		json_decref(listeners);
	}
	return 0;
}

static const char *format_transport(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	status_append(text, "%s%s", param_string(row, member),
		      param_boolean(row, "tls", false) ? "+TLS" : "");
	return text;
}

/* One word if all its namespaces have the same state. */
static const char *format_states(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	const json_t *states = json_object_get(row, member);
	const char *first = param_string(json_array_get(states, 0), "ana_state");
	bool is_uniform = true;
	json_t *state;
	size_t i;

	json_array_foreach(states, i, state) {
		is_uniform &= strcmp(param_string(state, "ana_state"), first) == 0;
		status_append(text, "%s%d %s", i ? ", " : "", (int)param_number(state, "nsid", 0),
			      param_string(state, "ana_state"));
	}
	return is_uniform ? first : text;
}

const struct status_section status_listeners = {
	.name = "listeners",
	.columns = STATUS_COLUMNS({ "LISTENER OF", "nqn", NULL }, { "TRANSPORT", "trtype", format_transport },
				  { "ADDRESS", "traddr", NULL }, { "PORT", "trsvcid", NULL },
				  { "ANA", "ana", format_states }),
	.collect = collect_listeners,
};

static json_t *describe_allowed_host(const char *nqn, const json_t *host, const json_t *keyring)
{
	const char *names[HOST_KEYS];
	size_t count = host_missing_keys(host, keyring, names);
	bool has_previous = param_string(host, "previous_psk") || param_string(host, "previous_dhchap_key") ||
			    param_string(host, "previous_dhchap_ctrlr_key");
	json_t *missing = json_array();

	for (size_t i = 0; i < count; i++)
		json_array_append_new(missing, json_string(names[i]));
	return json_pack("{s:s, s:s, s:s, s:b, s:o}", "nqn", nqn, "hostnqn", param_string(host, "nqn"),
			 "authentication", host_authentication(host), "accepts_old_key", has_previous,
			 "missing_keys", missing);
}

static const char *format_authentication(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	json_t *name;
	size_t i;

	status_append(text, "%s%s", param_string(row, member),
		      param_boolean(row, "accepts_old_key", false) ? "; old key still accepted" : "");
	json_array_foreach(json_object_get(row, "missing_keys"), i, name)
		status_append(text, "; missing key %s", json_string_value(name));
	return text;
}

static int collect_allowed_hosts(const struct status *status, json_t *rows, struct error *error)
{
	struct error unused;
	json_t *keyring = client_query(status->client, "keyring_get_keys", json_object(), &unused);
	json_t *subsystem, *host;
	size_t i, j;

	json_array_foreach(status->subsystems, i, subsystem) {
		json_array_foreach(json_object_get(subsystem, "hosts"), j, host)
			json_array_append_new(
				rows, describe_allowed_host(param_string(subsystem, "nqn"), host, keyring));
	}
	json_decref(keyring);
	return 0;
}

const struct status_section status_allowed_hosts = {
	.name = "allowed_hosts",
	.columns = STATUS_COLUMNS({ "ALLOWED IN", "nqn", NULL }, { "HOST", "hostnqn", NULL },
				  { "AUTHENTICATION", "authentication", format_authentication }),
	.collect = collect_allowed_hosts,
};

/* Each controller's admin queue comes first, and its I/O queues follow. */
static void add_controllers(json_t *rows, const char *nqn, const json_t *queues)
{
	for (size_t i = 0, next; i < json_array_size(queues); i = next) {
		const json_t *admin = json_array_get(queues, i);
		int64_t cntlid = param_number(admin, "cntlid", 0);

		for (next = i + 1; param_number(json_array_get(queues, next), "cntlid", -1) == cntlid;)
			next++;
		json_array_append_new(
			rows, json_pack("{s:s, s:i, s:i, s:s*, s:s*}", "nqn", nqn, "cntlid", (int)cntlid,
					"io_queues", (int)(next - i - 1), "peer",
					param_string(json_object_get(admin, "peer_address"), "traddr"),
					"hostnqn", param_string(admin, "hostnqn")));
	}
}

static int collect_controllers(const struct status *status, json_t *rows, struct error *error)
{
	json_t *subsystem;
	size_t i;

	json_array_foreach(status->subsystems, i, subsystem) {
		json_t *queues = ask_about(status, "nvmf_subsystem_get_qpairs", subsystem);

		add_controllers(rows, param_string(subsystem, "nqn"), queues);
		json_decref(queues);
	}
	return 0;
}

const struct status_section status_controllers = {
	.name = "controllers",
	.columns = STATUS_COLUMNS({ "CONNECTED TO", "nqn", NULL }, { "CNTLID", "cntlid", NULL },
				  { "I/O QUEUES", "io_queues", NULL }, { "FROM", "peer", NULL },
				  { "HOST", "hostnqn", NULL }),
	.collect = collect_controllers,
};
