/* upgrade: says what will not carry over, and has the daemon replace itself. */
#include <errno.h>
#include <stdlib.h>
#include <strings.h>

#include "command.h"
#include "schema/words.h"
#include "util/text.h"

/* The names are the hosts' own choice. */
static void print_escaped(const char *before, const char *text)
{
	char escaped[ERROR_MESSAGE_SIZE];

	text_escape(escaped, sizeof(escaped), text ? text : "");
	printf("%s%s", before, escaped);
}

static int tell_of_hosts(struct client *client, struct error *error)
{
	json_t *effects = client_query(client, "heddle_get_upgrade_effects", json_object(), error);
	json_t *host;
	size_t i;

	if (!effects)
		return error->code;
	printf("Controllers that stay connected: %lld\n",
	       (long long)param_number(effects, "controllers_kept", 0));
	json_array_foreach(json_object_get(effects, "reconnecting"), i, host) {
		print_escaped("Will reconnect (", param_string(host, "reason"));
		print_escaped("): host ", param_string(host, "hostnqn"));
		print_escaped(" at ", param_string(json_object_get(host, "peer_address"), "traddr"));
		print_escaped(" on ", param_string(host, "subnqn"));
		putchar('\n');
	}
	json_decref(effects);
	return 0;
}

/* --rpcs-allowed may keep this list from us, which is no reason to refuse the upgrade. */
static void tell_of_backends(struct client *client)
{
	struct error unused;
	json_t *controllers = client_query(client, "bdev_nvme_get_controllers", json_object(), &unused);
	json_t *controller;
	size_t i;

	json_array_foreach(controllers, i, controller) {
		const json_t *trid =
			json_object_get(json_array_get(json_object_get(controller, "ctrlrs"), 0), "trid");
		const char *trtype = param_string(trid, "trtype");
		bool is_ssd = trtype && strcasecmp(trtype, "PCIe") == 0;

		print_escaped(is_ssd ? "Will be reset during the pause: SSD "
				     : "Will connect anew during the pause: NVMe controller ",
			      param_string(controller, "name"));
		print_escaped(" at ", param_string(trid, "traddr"));
		putchar('\n');
	}
	json_decref(controllers);
}

static void tell_of_copies(struct client *client)
{
	struct error unused;
	json_t *moves = client_query(client, "heddle_get_moves", json_object(), &unused);
	json_t *arrays = client_query(client, "bdev_raid_get_bdevs", json_pack("{s:s}", "category", "online"),
				      &unused);
	json_t *entry;
	size_t i;

	json_array_foreach(moves, i, entry) {
		const char *state = param_string(entry, "state");

		if (state && words_find("preparing copying", state) >= 0) {
			print_escaped("Will end, and must be started again: the move of ",
				      param_string(entry, "name"));
			putchar('\n');
		}
	}
	json_array_foreach(arrays, i, entry) {
		const char *process = param_string(json_object_get(entry, "process"), "type");

		if (process && words_find("scrub", process) >= 0) {
			print_escaped("Will end, and must be started again: the scrub of ",
				      param_string(entry, "name"));
			putchar('\n');
		}
	}
	json_decref(moves);
	json_decref(arrays);
}

/* Symbolic links stay, so that the next upgrade follows them anew. */
static json_t *absolute(const char *path)
{
	char *directory = path[0] == '/' ? NULL : realpath(".", NULL);
	json_t *result = directory ? json_sprintf("%s/%s", directory, path) : json_string(path);

	free(directory);
	return result;
}

static int upgrade(struct client *client, const json_t *params, struct error *error)
{
	const char *program = param_string(params, "program");
	json_t *result;

	if (!client->is_dry_run) {
		if (tell_of_hosts(client, error) < 0)
			return error->code == CLIENT_METHOD_NOT_FOUND
				       ? error_prefix(
						 error,
						 "this target cannot be upgraded while it runs; restart it")
				       : error->code;
		tell_of_backends(client);
		tell_of_copies(client);
		fflush(stdout);
	}
	if (param_boolean(params, "check", false))
		return 0;

	json_t *request = json_pack("{s:O*}", "timeout_ms", json_object_get(params, "timeout_ms"));

	if (program && json_object_set_new(request, "program", absolute(program)) < 0) {
		json_decref(request);
		return error_set(error, -EINVAL, "the program's path must be UTF-8 text");
	}
	if (client_call(client, "heddle_upgrade", request, &result, error) < 0)
		return error->code;
	if (result)
		printf("Upgraded: process %lld has taken over %lld connections and closed %lld, after a "
		       "pause of %.1f ms\n",
		       (long long)param_number(result, "pid", 0),
		       (long long)param_number(result, "connections_kept", 0),
		       (long long)param_number(result, "connections_closed", 0),
		       json_number_value(json_object_get(result, "pause_ms")));
	json_decref(result);
	return 0;
}

static const struct param parameters[] = {
	PARAM_STRING("program", NULL,
		     "The new nvmf_tgt. Default: the path that the target was started from."),
	PARAM_BOOLEAN("check", NULL, "Only say which hosts would reconnect.", .traits = CLI_SWITCH),
	PARAM_INTEGER("timeout_ms", NULL, "How long backends may take to finish their I/O. Default: 2000.",
		      .minimum = 1, .maximum = 600000),
	{ 0 },
};

const struct command command_upgrade = {
	.method = { .name = "upgrade",
		    .help = "Replace the running target by the installed program, and keep its hosts "
			    "connected.",
		    .positionals = "program",
		    .params = parameters },
	.run = upgrade,
};
