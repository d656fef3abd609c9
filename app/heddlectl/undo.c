/*
 * Taking back is applying the earlier configuration, but only to the objects that were touched. What other
 * clients have changed meanwhile stays.
 */
#include "undo.h"

#include <errno.h>
#include <string.h>

#include "changes.h"
#include "command.h"
#include "schema/json_memory.h"

/* Those of JSON-RPC and SPDK for a method that the target lacks, and for one in the start-up phase. */
#define INVALID_STATE (-1)

static const int interruptions[] = { SIGINT, SIGTERM, SIGHUP, SIGPIPE };

static const char *bdev_of_namespace(const json_t *params)
{
	return param_string(json_object_get(params, "namespace"), "bdev_name");
}

static json_t *list_served(json_t *objects)
{
	json_t *served = json_object();
	const char *key;
	json_t *object;

	json_object_foreach(objects, key, object) {
		const json_t *params = object_params(object);

		if (object_is(object, "nvmf_subsystem_add_ns") && bdev_of_namespace(params))
			json_object_set(served, bdev_of_namespace(params), json_object_get(params, "nqn"));
	}
	return served;
}

int undo_begin(struct undo *undo, struct client *client, const json_t *fetched, struct error *error)
{
	json_t *own = fetched || client->is_dry_run ? NULL : objects_fetch(client, error);
	sigset_t blocked;

	if (!fetched && !own && !client->is_dry_run && error->code != CLIENT_METHOD_NOT_FOUND &&
	    error->code != INVALID_STATE)
		return error->code;
	*undo = (struct undo){
		.client = client,
		.before = json_incref(json_object_get(fetched ? fetched : own, "objects")),
		.sent = json_array(),
		.keys = json_object(),
	};
	undo->served = list_served(undo->before);
	json_decref(own);
	sigemptyset(&blocked);
	for (size_t i = 0; i < ARRAY_SIZE(interruptions); i++) {
		struct sigaction action;

		/* One that is ignored, as under nohup, would be pending if it were blocked. */
		if (sigaction(interruptions[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
			sigaddset(&blocked, interruptions[i]);
	}
	sigprocmask(SIG_BLOCK, &blocked, &undo->signals);
	return 0;
}

static bool is_interrupted(void)
{
	sigset_t pending;

	sigpending(&pending);
	for (size_t i = 0; i < ARRAY_SIZE(interruptions); i++) {
		if (sigismember(&pending, interruptions[i]))
			return true;
	}
	return false;
}

/* Whether a call has made the bdev anew, from other storage. */
static bool is_another_disk(const struct undo *undo, const char *bdev)
{
	json_t *key = json_sprintf("bdev\t%s", bdev);
	const json_t *before = object_params(json_object_get(undo->before, json_string_value(key)));
	json_t *call;
	size_t i;

	json_decref(key);
	json_array_foreach(undo->sent, i, call) {
		const json_t *params = object_params(call);

		if (!strstr(param_string(call, "method"), "_create") ||
		    !json_equal(json_object_get(params, "name"), json_object_get(before, "name")))
			continue;

		const char *member = param_string(params, "uuid") ? "uuid" : "filename";

		if (!json_equal(json_object_get(params, member), json_object_get(before, member)))
			return true;
	}
	return false;
}

/* Losing its reservations would lift a fence. A step that replaces it counts too: a later one may fail. */
static bool puts_namespace_back(const struct undo *undo, const char *method, const json_t *params)
{
	return strcmp(method, "nvmf_subsystem_add_ns") == 0 && bdev_of_namespace(params) &&
	       json_equal(json_object_get(undo->served, bdev_of_namespace(params)),
			  json_object_get(params, "nqn")) &&
	       (undo->is_taking_back || !is_another_disk(undo, bdev_of_namespace(params)));
}

static int send_call(const struct undo *undo, const char *name, const json_t *params, json_t **result,
		     struct error *error)
{
	struct client *client = undo->client;
	const struct method *method = schema_find(name);
	json_t *copy = json_copy((json_t *)params);

	if (method && schema_find_param(method->params, "renew_identifiers"))
		json_object_set_new(copy, "renew_identifiers", json_true());
	if (puts_namespace_back(undo, name, params))
		json_object_set_new(copy, "keep_reservations", json_true());

	int code = client_call(client, name, json_incref(copy), result, error);

	/* A module may be about to find that bdev on one that has just been made, as a volume in its store.
	 */
	if (code < 0 && strstr(error->message, "does not exist; bdev_get_bdevs") &&
	    client_call(client, "bdev_wait_for_examine", json_object(), NULL, &(struct error){ 0 }) == 0)
		code = client_call(client, name, json_incref(copy), result, error);
	json_decref(copy);
	return code;
}

/* The daemon may have chosen a name or an NSID. A wrapper's parameters are the call that counts. */
static json_t *as_carried_out(const char *method, const json_t *params, json_t *result)
{
	json_t *copy = json_deep_copy(params);

	if (json_is_string(result) && !param_string(params, "name") &&
	    (!schema_find(method) || schema_find_param(schema_find(method)->params, "name")))
		json_object_set(copy, "name", result);
	if (json_is_integer(result) && json_object_get(copy, "namespace"))
		json_object_set(json_object_get(copy, "namespace"), "nsid", result);
	return param_string(params, "method") ? copy
					      : json_pack("{s:s, s:o}", "method", method, "params", copy);
}

int undo_call(struct undo *undo, const char *method, json_t *params, struct error *error)
{
	json_t *result = NULL;
	int code = is_interrupted() ? error_set(error, -EINTR, "interrupted")
				    : send_call(undo, method, params, &result, error);

	/* Without an answer the client has hung up, and the call may have taken effect. */
	if (code == 0 || !undo->client->stream)
		json_array_append_new(undo->sent, as_carried_out(method, params, result));
	json_decref(result);
	json_decref(params);
	return code;
}

/* A listener on port 0 has another key by now. */
static void add_key(struct undo *undo, json_t *live, const char *key)
{
	size_t length = strlen(key) - strlen("0");
	const char *other;
	json_t *unused;

	set_add(undo->keys, key);
	if (!strstr(key, "\tlistener\t") || strcmp(key + length - 1, ":0") != 0)
		return;
	json_object_foreach(live, other, unused) {
		if (strncmp(other, key, length) == 0 && !json_object_get(undo->before, other))
			set_add(undo->keys, other);
	}
}

/* What is missing because it went with something that was deleted. Returns whether there was any. */
static bool add_dependents(struct undo *undo, const json_t *live)
{
	size_t before = json_object_size(undo->keys);
	const char *key;
	json_t *object;

	json_object_foreach(undo->before, key, object) {
		json_t *needs = json_object_get(live, key) ? NULL : object_needs(object);

		for (size_t i = 0; i < json_array_size(needs); i++) {
			if (json_object_get(undo->keys, json_string_value(json_array_get(needs, i))))
				set_add(undo->keys, key);
		}
		json_decref(needs);
	}
	return json_object_size(undo->keys) > before;
}

static int find_touched(struct undo *undo, json_t *live, struct error *error)
{
	json_t *described = objects_describe(undo->client, undo->sent, error);
	json_t *object;
	size_t i;

	if (!described)
		return error->code;
	json_array_foreach(described, i, object) {
		if (object_key(object))
			add_key(undo, live, object_key(object));
	}
	json_decref(described);
	while (add_dependents(undo, live))
		continue;
	return 0;
}

static void run_step(const struct undo *undo, const json_t *step)
{
	struct error error;
	json_t *call;
	size_t i;

	json_array_foreach(json_object_get(step, "calls"), i, call) {
		if (send_call(undo, param_string(call, "method"), object_params(call), NULL, &error) < 0) {
			complain("cannot take back the change of %s: %s", param_string(step, "object"),
				 error.message);
			return;
		}
	}
}

static void plan_way_back(struct changes *changes, const struct undo *undo)
{
	const char *key;
	json_t *object;

	changes->prunes = changes->has_state = changes->is_undo = true;
	json_object_foreach(undo->before, key, object) {
		if (json_object_get(undo->keys, key))
			json_object_set(changes->wanted, key, object);
	}
	json_object_foreach(changes->live, key, object) {
		if (!json_object_get(undo->keys, key))
			json_object_set(changes->wanted, key, object);
	}
	changes_plan(changes);
}

static int take_back(struct undo *undo, struct error *error)
{
	unsigned int failures = json_memory_failures();
	json_t *fetched = objects_fetch(undo->client, error);
	struct changes changes;

	if (!fetched)
		return error->code;
	undo->is_taking_back = true;
	changes_init(&changes, fetched);
	json_decref(fetched);

	int result = find_touched(undo, changes.live, error);

	if (result == 0)
		plan_way_back(&changes, undo);
	if (result == 0 && failures != json_memory_failures())
		result = error_set_errno(error, -ENOMEM, "cannot compare the configurations");
	for (size_t i = 0; result == 0 && i < json_array_size(changes.steps); i++)
		run_step(undo, json_array_get(changes.steps, i));
	changes_free(&changes);
	return result;
}

int undo_end(struct undo *undo, int result)
{
	struct error error;

	if (result < 0 && undo->before && json_array_size(undo->sent) > 0 && take_back(undo, &error) < 0)
		complain("cannot take back the earlier steps: %s", error.message);
	json_decref(undo->before);
	json_decref(undo->sent);
	json_decref(undo->keys);
	json_decref(undo->served);
	fflush(stdout);
	sigprocmask(SIG_SETMASK, &undo->signals, NULL);
	return result;
}
