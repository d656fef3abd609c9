/* status: what is served, where, and to whom; what is still pending; and who was refused or dropped. */
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "command.h"
#include "host_keys.h"
#include "table.h"

#define CELL_SIZE 320
#define LIST_SIZE 4096
#define INCIDENTS_SHOWN 20

enum {
	SUBSYSTEMS,
	NAMESPACES,
	LISTENERS,
	ALLOWED,
	HOSTS,
	PENDING,
	FAILING,
	TABLES
};

static const char *number(char text[CELL_SIZE], int64_t value)
{
	snprintf(text, CELL_SIZE, "%lld", (long long)value);
	return text;
}

static const char *describe_size(char text[CELL_SIZE], const json_t *bdev)
{
	static const char *const units[] = { "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	double size = (double)param_number(bdev, "num_blocks", 0) *
		      (double)param_number(bdev, "block_size", 0) / KIB;
	size_t unit = 0;

	for (; size >= KIB && unit + 1 < ARRAY_SIZE(units); unit++)
		size /= KIB;
	snprintf(text, CELL_SIZE, "%.4g %s", size, units[unit]);
	return text;
}

static const char *describe_driver(const json_t *bdev, const char *name)
{
	return param_string(
		json_object_iter_value(json_object_iter(json_object_get(bdev, "driver_specific"))), name);
}

static const char *describe_backend(const json_t *bdev)
{
	const char *filename = describe_driver(bdev, "filename");

	return filename ? filename : param_string(bdev, "product_name");
}

static void add_namespaces(struct table *table, const json_t *subsystem, const json_t *bdevs)
{
	char cells[3][CELL_SIZE];
	json_t *namespace;
	size_t i;

	json_array_foreach(json_object_get(subsystem, "namespaces"), i, namespace) {
		const json_t *bdev = json_object_get(bdevs, param_string(namespace, "bdev_name"));

		table_row(table, param_string(subsystem, "nqn"),
			  number(cells[0], param_number(namespace, "nsid", 0)), describe_size(cells[1], bdev),
			  number(cells[2], param_number(bdev, "block_size", 0)),
			  param_string(namespace, "bdev_name"), describe_backend(bdev));
	}
}

static void add_listeners(struct table *table, const json_t *subsystem)
{
	json_t *address;
	size_t i;

	json_array_foreach(json_object_get(subsystem, "listen_addresses"), i, address)
		table_row(table, param_string(subsystem, "nqn"), param_string(address, "trtype"),
			  param_string(address, "traddr"), param_string(address, "trsvcid"));
}

/* A subsystem may be deleted between two queries. Then it has no hosts. */
static size_t add_hosts(struct table *table, struct client *client, const char *nqn)
{
	struct error unused;
	json_t *queues =
		client_query(client, "nvmf_subsystem_get_qpairs", json_pack("{s:s}", "nqn", nqn), &unused);
	size_t controllers = 0;
	char cells[2][CELL_SIZE];

	/* Each controller's admin queue comes first, and its I/O queues follow. */
	for (size_t i = 0, next; i < json_array_size(queues); i = next, controllers++) {
		const json_t *admin = json_array_get(queues, i);
		int64_t cntlid = param_number(admin, "cntlid", 0);

		for (next = i + 1; param_number(json_array_get(queues, next), "cntlid", -1) == cntlid;)
			next++;
		table_row(table, nqn, number(cells[0], cntlid), number(cells[1], (int64_t)(next - i - 1)),
			  param_string(json_object_get(admin, "peer_address"), "traddr"),
			  param_string(admin, "hostnqn"));
	}
	json_decref(queues);
	return controllers;
}

static void append(char text[LIST_SIZE], const char *first, const char *second)
{
	size_t length = strlen(text);

	snprintf(text + length, LIST_SIZE - length, "%s%s", first, second);
}

static void add_allowed_hosts(struct table *table, const json_t *subsystem, const json_t *keyring)
{
	json_t *host;
	size_t i;

	json_array_foreach(json_object_get(subsystem, "hosts"), i, host) {
		const char *missing[HOST_KEYS];
		size_t count = host_missing_keys(host, keyring, missing);
		char text[LIST_SIZE] = "";
		bool has_previous = param_string(host, "previous_psk") ||
				    param_string(host, "previous_dhchap_key") ||
				    param_string(host, "previous_dhchap_ctrlr_key");

		append(text, host_authentication(host), has_previous ? "; old key still accepted" : "");
		for (size_t key = 0; key < count; key++)
			append(text, "; missing key ", missing[key]);
		table_row(table, param_string(subsystem, "nqn"), param_string(host, "nqn"), text);
	}
}

static bool listens_only_on_loopback(const json_t *subsystem)
{
	json_t *address;
	size_t i;

	json_array_foreach(json_object_get(subsystem, "listen_addresses"), i, address) {
		const char *traddr = param_string(address, "traddr");

		if (strcmp(param_string(address, "trtype"), "TCP") != 0 ||
		    (strncmp(traddr, "127.", strlen("127.")) != 0 && strcmp(traddr, "::1") != 0))
			return false;
	}
	return true;
}

/* The limit on users holds only over loopback, so "any" stays where there is another way in. */
static const char *describe_access(char text[LIST_SIZE], const json_t *subsystem)
{
	const json_t *users = json_object_get(subsystem, "loopback_users");
	json_t *id;
	size_t i;

	if (!param_boolean(subsystem, "allow_any_host", false))
		number(text, (int64_t)json_array_size(json_object_get(subsystem, "hosts")));
	else
		snprintf(text, LIST_SIZE, "%s", users && listens_only_on_loopback(subsystem) ? "" : "any");
	if (users)
		append(text, *text ? "; on loopback, " : "", "local users: root, the daemon's");
	json_array_foreach(users, i, id) {
		uid_t uid = (uid_t)strtoul(json_string_value(id), NULL, 10);
		const struct passwd *user = getpwuid(uid);

		if (uid != 0)
			append(text, ", ", user ? user->pw_name : json_string_value(id));
	}
	return text;
}

static void add_subsystem(struct table tables[TABLES], struct client *client, const json_t *subsystem,
			  const json_t *bdevs)
{
	const char *nqn = param_string(subsystem, "nqn");
	size_t connected = add_hosts(&tables[HOSTS], client, nqn);
	char access[LIST_SIZE];
	char cell[CELL_SIZE];

	add_namespaces(&tables[NAMESPACES], subsystem, bdevs);
	add_listeners(&tables[LISTENERS], subsystem);
	if (json_object_get(subsystem, "namespaces"))
		table_row(&tables[SUBSYSTEMS], nqn, param_string(subsystem, "serial_number"),
			  describe_access(access, subsystem), number(cell, (int64_t)connected));
}

static void print_tables(struct client *client, const json_t *subsystems, const json_t *bdevs,
			 const json_t *pending)
{
	struct table tables[TABLES] = { 0 };
	struct error unused;
	json_t *keyring = client_query(client, "keyring_get_keys", json_object(), &unused);
	json_t *by_name = json_object();
	bool has_printed = false;
	json_t *item;
	size_t i;

	table_row(&tables[SUBSYSTEMS], "SUBSYSTEM", "SERIAL", "ALLOWED HOSTS", "CONNECTED");
	table_row(&tables[NAMESPACES], "NAMESPACE OF", "NSID", "SIZE", "BLOCK", "BDEV", "BACKEND");
	table_row(&tables[LISTENERS], "LISTENER OF", "TRANSPORT", "ADDRESS", "PORT");
	table_row(&tables[ALLOWED], "ALLOWED IN", "HOST", "AUTHENTICATION");
	table_row(&tables[HOSTS], "CONNECTED TO", "CNTLID", "I/O QUEUES", "FROM", "HOST");
	table_row(&tables[PENDING], "PENDING", "CAUSE");
	table_row(&tables[FAILING], "FAILING", "CAUSE");
	json_array_foreach(bdevs, i, item) {
		json_object_set(by_name, param_string(item, "name"), item);
		if (describe_driver(item, "fault"))
			table_row(&tables[FAILING], param_string(item, "name"),
				  describe_driver(item, "fault"));
	}
	json_array_foreach(subsystems, i, item) {
		add_subsystem(tables, client, item, by_name);
		add_allowed_hosts(&tables[ALLOWED], item, keyring);
	}
	json_array_foreach(pending, i, item)
		table_row(&tables[PENDING], param_string(item, "object"), param_string(item, "cause"));
	for (i = 0; i < TABLES; i++)
		has_printed |= table_print(&tables[i], has_printed);
	if (!has_printed)
		puts("Nothing is exported. 'heddlectl export FILE' exports a disk.");
	json_decref(by_name);
	json_decref(keyring);
}

static void print_incidents(const json_t *incidents)
{
	size_t count = json_array_size(incidents);
	struct table table = { 0 };
	char cells[2][CELL_SIZE];
	struct tm parts;

	table_row(&table, "LATELY", "TIMES", "EVENT", "PEER", "HOST", "SUBSYSTEM", "REASON");
	for (size_t i = count - MIN(count, INCIDENTS_SHOWN); i < count; i++) {
		const json_t *incident = json_array_get(incidents, i);
		const char *hostnqn = param_string(incident, "hostnqn");
		const char *subnqn = param_string(incident, "subnqn");
		time_t when = param_number(incident, "time", 0);

		if (!localtime_r(&when, &parts) || !strftime(cells[0], CELL_SIZE, "%F %T", &parts))
			continue;
		table_row(&table, cells[0], number(cells[1], param_number(incident, "count", 0)),
			  param_string(incident, "event"),
			  param_string(json_object_get(incident, "peer_address"), "traddr"),
			  hostnqn && *hostnqn ? hostnqn : NULL, subnqn && *subnqn ? subnqn : NULL,
			  param_string(incident, "reason"));
	}
	table_print(&table, true);
}

static int status(struct client *client, const json_t *params, struct error *error)
{
	json_t *subsystems = client_query(client, "nvmf_get_subsystems", json_object(), error);
	json_t *bdevs = subsystems ? client_query(client, "bdev_get_bdevs", json_object(), error) : NULL;
	json_t *pending = bdevs ? client_query(client, "heddle_get_pending", json_object(), error) : NULL;
	json_t *incidents =
		pending ? client_query(client, "heddle_get_incidents", json_object(), error) : NULL;
	int result = incidents ? 0 : error->code;

	if (incidents) {
		print_tables(client, subsystems, bdevs, pending);
		print_incidents(incidents);
	}
	json_decref(incidents);
	json_decref(pending);
	json_decref(bdevs);
	json_decref(subsystems);
	return result;
}

const struct command command_status = {
	{ "status", .help = "Show subsystems, namespaces, listeners, hosts, what is pending, and why hosts "
			    "were dropped." },
	status,
};
