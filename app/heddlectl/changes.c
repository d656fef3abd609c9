/*
 * An object that differs is changed in place if some method can do that. Otherwise it is replaced, and so is
 * all that depends on it. The order of the steps never gives a host more than the old or the new
 * configuration does, and takes from no host what both give it.
 */
#include "changes.h"

#include <stdarg.h>
#include <string.h>

/* In the order in which they run. */
enum phase {
	PHASE_PREPARE, /* Storage, which is the likeliest to fail, while nothing has been touched. */
	PHASE_REMOVE,
	PHASE_BUILD,  /* All up to the subsystems and their hosts. */
	PHASE_ACCESS, /* Changes of subsystems: their new hosts are in, and their old ones not yet out. */
	PHASE_SHUT_OUT,
	PHASE_SERVE,	/* Namespaces and listeners. */
	PHASE_CLEAN_UP, /* What others needed until their change, such as keys. */
	PHASES,
};

void changes_init(struct changes *changes, const json_t *fetched)
{
	*changes = (struct changes){
		.live = json_copy(json_object_get(fetched, "objects")),
		.changers = json_incref(json_object_get(fetched, "changers")),
		.wanted = json_object(),
		.problems = json_array(),
		.steps = json_array(),
		.kept = json_array(),
		.going = json_object(),
		.updates = json_object(),
	};
}

void changes_free(struct changes *changes)
{
	json_t *all[] = { changes->live,  changes->changers, changes->wanted, changes->problems,
			  changes->steps, changes->kept,     changes->going,  changes->updates };

	for (size_t i = 0; i < ARRAY_SIZE(all); i++)
		json_decref(all[i]);
}

void changes_add_problem(struct changes *changes, const json_t *object, const char *format, ...)
{
	const char *where = param_string(object, "where");
	const char *name = param_string(object, "object");
	va_list arguments;

	va_start(arguments, format);
	json_t *text = json_vsprintf(format, arguments);
	va_end(arguments);
	json_array_append_new(changes->problems,
			      json_sprintf("%s%s%s%s%s", where ? where : "", where ? ": " : "",
					   name ? name : "", name ? ": " : "",
					   text ? json_string_value(text) : "it cannot be applied"));
	json_decref(text);
}

static bool is_transport(const json_t *object)
{
	return object_is(object, "nvmf_create_transport");
}

static bool has_noun(const json_t *object, const char *noun)
{
	return strstr(object_key(object), noun);
}

/* What goes */

/* The discovery subsystem always exists. It is saved only once it has been changed, and at first is open. */
static void assume_discovery(json_t *set, const json_t *other)
{
	json_t *object = json_deep_copy(json_object_get(other, DISCOVERY_KEY));

	if (object && !json_object_get(set, DISCOVERY_KEY)) {
		json_object_set_new(object_params(object), "allow_any_host", json_true());
		json_object_set(object, "significant", object_params(object));
		json_object_set(set, DISCOVERY_KEY, object);
	}
	json_decref(object);
}

static void compare_all(struct changes *changes)
{
	char text[CHANGES_TEXT_SIZE];
	const char *key;
	json_t *live;

	json_object_foreach(changes->live, key, live) {
		const json_t *wanted = json_object_get(changes->wanted, key);
		json_t *calls;

		if (!wanted && changes->prunes && (changes->is_undo || !changes_is_idle(live)))
			json_object_set_new(changes->going, key, json_string(""));
		else if (!wanted || !changes_compare(live, wanted, text) || is_transport(live))
			continue;
		else if ((calls = changes_update(changes, live, wanted)))
			json_object_set_new(changes->updates, key, calls);
		else
			json_object_set_new(changes->going, key, json_string(text));
	}
}

static bool is_path(const json_t *object)
{
	return !param_string(object, "parent") && object_key(object)[key_root_length(object_key(object))];
}

/* Whether the file has a new path to the same subsystem, which can take over before this one goes. */
static bool has_successor(const struct changes *changes, const json_t *live)
{
	size_t length = key_root_length(object_key(live)) + 1;
	const char *key;
	json_t *wanted;

	if (json_object_get(changes->wanted, object_key(live)))
		return false;
	json_object_foreach(changes->wanted, key, wanted) {
		const char *multipath = param_string(object_params(wanted), "multipath");

		if (strncmp(key, object_key(live), length) == 0 && !json_object_get(changes->live, key) &&
		    (!multipath || strcmp(multipath, "disable") != 0) &&
		    json_equal(json_object_get(object_params(wanted), "subnqn"),
			       json_object_get(object_params(live), "subnqn")))
			return true;
	}
	return false;
}

/* A controller's bdevs stay as long as one of its paths does, so this adds the roots with nothing left. */
static json_t *find_gone(const struct changes *changes)
{
	json_t *gone = json_object();
	const char *key;
	json_t *value;

	json_object_foreach(changes->going, key, value) {
		json_t *name = json_object_get(json_object_get(changes->live, key), "object");

		json_object_set(gone, key, name);
		if (!param_string(json_object_get(changes->live, key), "parent"))
			json_object_setn(gone, key, key_root_length(key), name);
	}
	json_object_foreach(changes->live, key, value) {
		if (is_path(value) &&
		    (!json_object_get(changes->going, key) || has_successor(changes, value)))
			json_object_deln(gone, key, key_root_length(key));
	}
	return gone;
}

/* The name of an object that goes and takes this one along, or NULL. A key that is only removed goes last. */
static const char *find_cause(const struct changes *changes, const json_t *gone, const json_t *live)
{
	json_t *needs = object_needs(live);
	const char *cause = NULL;

	for (size_t i = 0; !cause && i < json_array_size(needs); i++) {
		const char *need = json_string_value(json_array_get(needs, i));

		if (json_object_get(changes->wanted, need) || strncmp(need, "key\t", strlen("key\t")) != 0)
			cause = param_string(gone, need);
	}
	json_decref(needs);
	return cause;
}

static void add_dependents(struct changes *changes)
{
	for (size_t before = 0; before != json_object_size(changes->going);) {
		json_t *gone = find_gone(changes);
		const char *key, *cause;
		json_t *live;

		before = json_object_size(changes->going);
		json_object_foreach(changes->live, key, live) {
			if (json_object_get(changes->going, key) ||
			    !(cause = find_cause(changes, gone, live)))
				continue;
			json_object_del(changes->updates, key);
			json_object_set_new(changes->going, key, json_sprintf("with %s", cause));
			json_object_set(gone, key, json_object_get(live, "object"));
			if (!json_object_get(changes->wanted, key) && !changes_is_idle(live))
				changes_add_problem(changes, live,
						    "it would be removed together with %s; add it to the "
						    "file, or give --prune",
						    cause);
		}
		json_decref(gone);
	}
}

static bool has_listener_that_stays(const struct changes *changes, const json_t *transport)
{
	const json_t *trtype = json_object_get(object_params(transport), "trtype");
	const char *key;
	json_t *live;

	json_object_foreach(changes->live, key, live) {
		const json_t *address = json_object_get(object_params(live), "listen_address");

		if (json_equal(json_object_get(address, "trtype"), trtype) &&
		    !json_object_get(changes->going, key))
			return true;
	}
	return false;
}

/* Replacing one that is in use would disconnect every host. */
static void compare_transports(struct changes *changes)
{
	char text[CHANGES_TEXT_SIZE];
	const char *key;
	json_t *wanted;

	json_object_foreach(changes->wanted, key, wanted) {
		const json_t *live = json_object_get(changes->live, key);

		if (!is_transport(live) || !changes_compare(live, wanted, text))
			continue;
		if (has_listener_that_stays(changes, live))
			json_object_set_new(changes->updates, key, changes_update_transport(live, wanted));
		else
			json_object_set_new(changes->going, key, json_string(text));
	}
}

/* The steps */

struct order {
	json_t *phases[PHASES];
	bool removes_bdev;
};

static void add_step(struct changes *changes, json_t *phase, const char *action, const json_t *object,
		     const char *detail, json_t *calls)
{
	bool is_deferred =
		object_has(object, "only_at_start") || (is_transport(object) && *action == 'c' && *detail);

	if (is_deferred && !changes->has_state)
		changes_add_problem(
			changes, object,
			"it is fixed at the start of the target%s%s%s. Restart the target with this file as "
			"-c. With --state-dir, apply can instead save the change for the next start",
			*detail ? " (" : "", detail, *detail ? ")" : "");
	json_array_append_new(phase, json_pack("{s:s, s:s, s:s, s:s, s:b, s:O, s:o}", "action", action, "key",
					       object_key(object), "object", param_string(object, "object"),
					       "detail", detail, "at_next_start", is_deferred, "stage",
					       json_object_get(object, "stage"), "calls", calls));
}

static enum phase removal_phase(const struct changes *changes, const json_t *gone, const json_t *live)
{
	if (json_object_get(changes->wanted, object_key(live)) || find_cause(changes, gone, live))
		return PHASE_REMOVE;
	if (object_is(live, "nvmf_subsystem_add_host"))
		return PHASE_SHUT_OUT;
	if (is_path(live) && has_successor(changes, live))
		return PHASE_CLEAN_UP;
	if (param_string(live, "parent") || object_has(live, "is_bdev") ||
	    object_is(live, "nvmf_create_subsystem"))
		return PHASE_REMOVE;
	return PHASE_CLEAN_UP;
}

/* Whether the daemon removes it with its parent or its base, so that it needs no call of its own. */
static bool goes_by_itself(const json_t *gone, const json_t *live)
{
	json_t *base, *owner;
	size_t i, j;

	if (param_string(live, "parent") && json_object_get(gone, param_string(live, "parent")))
		return true;
	json_array_foreach(json_object_get(live, "bases"), i, base) {
		json_array_foreach(json_object_get(base, "owners"), j, owner) {
			if (json_object_get(gone, json_string_value(owner)))
				return json_array_size(json_object_get(live, "bases")) == 1;
		}
	}
	return false;
}

static void add_removal(struct changes *changes, struct order *order, const json_t *gone, const json_t *live)
{
	const char *why = param_string(changes->going, object_key(live));
	json_t *calls = json_array();

	if (object_has(live, "holds_data") && !changes->is_undo)
		changes_add_problem(changes, live,
				    "removing it%s%s%s may destroy its data, which apply never does; delete "
				    "it with %s, or list it unchanged in the file",
				    *why ? " (" : "", why, *why ? ")" : "",
				    param_string(json_object_get(live, "deletion"), "method"));
	else if (!goes_by_itself(gone, live) && !changes_remove(live, calls))
		changes_add_problem(changes, live, "the target has no method that removes it");
	order->removes_bdev |= object_has(live, "is_bdev");
	add_step(changes, order->phases[removal_phase(changes, gone, live)], "remove", live, why, calls);
}

static enum phase building_phase(const struct order *order, const json_t *wanted, bool is_update)
{
	if (has_noun(wanted, "\tnamespace\t") || has_noun(wanted, "\tlistener\t"))
		return PHASE_SERVE;
	if (is_update && json_object_get(object_params(wanted), "nqn") && !param_string(wanted, "parent"))
		return PHASE_ACCESS;
	if (!is_update && !order->removes_bdev && param_string(object_params(wanted), "filename"))
		return PHASE_PREPARE;
	return PHASE_BUILD;
}

static void add_building(struct changes *changes, struct order *order, const json_t *wanted)
{
	const char *key = object_key(wanted);
	const json_t *live = json_object_get(changes->live, key);
	json_t *calls = json_incref(json_object_get(changes->updates, key));
	json_t *phase = order->phases[building_phase(order, wanted, calls)];
	char text[CHANGES_TEXT_SIZE];

	if (calls) {
		changes_compare(live, wanted, text);
		if (json_array_size(calls) > 0)
			add_step(changes, phase, "change", wanted, text, json_incref(calls));
		json_decref(calls);
	} else if ((!live || json_object_get(changes->going, key)) &&
		   (changes->is_undo || !changes_is_idle(wanted))) {
		calls = json_array();
		changes_create(live, wanted, calls);
		add_step(changes, phase, "create", wanted, "", calls);
	}
}

/* By the daemon's stages, and within one in the order of creation. Removals run the other way. */
static void append_in_order(json_t *steps, const json_t *phase, bool is_reversed)
{
	size_t count = json_array_size(phase);
	int64_t last = 0;

	for (size_t i = 0; i < count; i++)
		last = MAX(last, param_number(json_array_get(phase, i), "stage", 0));
	for (int64_t stage = 0; stage <= last; stage++) {
		for (size_t i = 0; i < count; i++) {
			json_t *step = json_array_get(phase, is_reversed ? count - 1 - i : i);

			if (param_number(step, "stage", 0) == (is_reversed ? last - stage : stage))
				json_array_append(steps, step);
		}
	}
}

static void add_steps(struct changes *changes)
{
	json_t *gone = find_gone(changes);
	struct order order = { 0 };
	const char *key;
	json_t *object;

	for (enum phase phase = 0; phase < PHASES; phase++)
		order.phases[phase] = json_array();
	json_object_foreach(changes->live, key, object) {
		if (json_object_get(changes->going, key))
			add_removal(changes, &order, gone, object);
		else if (!json_object_get(changes->wanted, key) && !changes_is_idle(object))
			json_array_append(changes->kept, json_object_get(object, "object"));
	}
	json_object_foreach(changes->wanted, key, object)
		add_building(changes, &order, object);
	for (enum phase phase = 0; phase < PHASES; phase++) {
		append_in_order(changes->steps, order.phases[phase],
				phase == PHASE_REMOVE || phase == PHASE_CLEAN_UP);
		json_decref(order.phases[phase]);
	}
	json_decref(gone);
}

void changes_plan(struct changes *changes)
{
	const json_t *discovery = object_params(json_object_get(changes->live, DISCOVERY_KEY));

	if (changes->prunes || param_boolean(discovery, "allow_any_host", false))
		assume_discovery(changes->wanted, changes->live);
	assume_discovery(changes->live, changes->wanted);
	compare_all(changes);
	add_dependents(changes);
	compare_transports(changes);
	add_steps(changes);
}
