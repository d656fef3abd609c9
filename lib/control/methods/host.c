/* The hosts that may use a subsystem. One is admitted only once that is saved, since it may write at once. */
#include "control/methods/host.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "control/call.h"
#include "control/methods/keyring.h"
#include "control/methods/subsystem.h"
#include "control/result.h"
#include "reactor/runtime.h"
#include "util/text.h"

#define LONGEST_DRAIN_MS INT32_MAX

static int make_key(struct call *call)
{
	return call_set_key(call, "subsystem\t%s\thost\t%s", call_string(call, "nqn"),
			    call_string(call, "host"));
}

static int check_add(struct call *call)
{
	const char *host = call_string(call, "host");

	if (call->exists)
		return error_set(&call->error, -EEXIST,
				 "subsystem %s has host %s already; nvmf_subsystem_set_keys changes its keys",
				 call_string(call, "nqn"), host);
	return nvme_nqn_check(host, &call->error) < 0 ? call->error.code : keys_read(call, NULL);
}

static void read_key_name(char name[KEY_NAME_SIZE], const json_t *saved, const char *parameter)
{
	if (param_string(saved, parameter))
		text_copy(name, KEY_NAME_SIZE, param_string(saved, parameter));
}

/* The keys need not be there: a host whose key was lost over a restart is refused, and no other is. */
static struct host_keys read_keys(const json_t *saved)
{
	struct host_keys keys = { 0 };

	read_key_name(keys.dhchap, saved, "dhchap_key");
	read_key_name(keys.dhchap_controller, saved, "dhchap_ctrlr_key");
	read_key_name(keys.psk, saved, "psk");
	return keys;
}

/* Without a key of its type there is nothing to fall back from. */
static struct host_keys read_previous_keys(const json_t *saved)
{
	struct host_keys keys = { 0 };

	if (param_string(saved, "dhchap_key")) {
		read_key_name(keys.dhchap, saved, "previous_dhchap_key");
		read_key_name(keys.dhchap_controller, saved, "previous_dhchap_ctrlr_key");
	}
	if (param_string(saved, "psk"))
		read_key_name(keys.psk, saved, "previous_psk");
	return keys;
}

/* Keys that change together. The second name may be empty. */
struct key_pair {
	const char *names[2];
};

static bool pair_has(struct key_pair pair, const char *name)
{
	return strcmp(pair.names[0], name) == 0 || strcmp(pair.names[1], name) == 0;
}

/* Whether a connection of the host needs a key of `pair` that is in neither of the two others. */
static bool is_needed(struct call *call, struct key_pair pair, struct key_pair kept,
		      struct key_pair also_kept)
{
	const struct subsystem *subsystem = subsystem_find(call_string(call, "nqn"));

	for (size_t i = 0; subsystem && i < ARRAY_SIZE(pair.names); i++) {
		if (!pair_has(kept, pair.names[i]) && !pair_has(also_kept, pair.names[i]) &&
		    subsystem_host_uses_key(subsystem, call_string(call, "host"), pair.names[i]))
			return true;
	}
	return false;
}

/* The present keys become the previous ones, unless the host never took them and still uses those. */
static int choose_previous(struct call *call, struct key_pair *previous, struct key_pair present,
			   struct key_pair next)
{
	if (!next.names[0][0])
		*previous = (struct key_pair){ { "", "" } };
	else if (strcmp(present.names[0], next.names[0]) == 0 && strcmp(present.names[1], next.names[1]) == 0)
		return 0;
	else if (!is_needed(call, *previous, present, next))
		*previous = present;
	else if (is_needed(call, present, *previous, next))
		return error_set(&call->error, -EBUSY,
				 "host %s still uses both its present and its previous keys; finish that "
				 "change, or call heddle_revoke_previous_keys",
				 call_string(call, "host"));
	return 0;
}

static void save_key_name(json_t *saved, const char *parameter, const char *name)
{
	if (name[0])
		put_string(saved, parameter, name);
	else
		json_object_del(saved, parameter);
}

static void save_previous(json_t *saved, struct key_pair dhchap, struct key_pair psk)
{
	save_key_name(saved, "previous_psk", psk.names[0]);
	save_key_name(saved, "previous_dhchap_key", dhchap.names[0]);
	save_key_name(saved, "previous_dhchap_ctrlr_key", dhchap.names[1]);
}

static struct key_pair dhchap_pair(const struct host_keys *keys)
{
	return (struct key_pair){ { keys->dhchap, keys->dhchap_controller } };
}

static struct key_pair psk_pair(const struct host_keys *keys)
{
	return (struct key_pair){ { keys->psk, "" } };
}

static int check_keys(struct call *call)
{
	struct host_keys present = read_keys(call->saved);
	struct host_keys previous = read_previous_keys(call->saved);
	struct key_pair dhchap = dhchap_pair(&previous);
	struct key_pair psk = psk_pair(&previous);

	if (call_string(call, "psk") && !call_string(call, "dhchap_key"))
		put_string(call->saved, "psk", call_string(call, "psk"));
	else
		keys_replace(call->saved, call->params);

	struct host_keys next = read_keys(call->saved);

	if (keys_read(call, NULL) < 0 ||
	    choose_previous(call, &dhchap, dhchap_pair(&present), dhchap_pair(&next)) < 0 ||
	    choose_previous(call, &psk, psk_pair(&present), psk_pair(&next)) < 0)
		return call->error.code;
	save_previous(call->saved, dhchap, psk);
	return 0;
}

static int check_revocation(struct call *call)
{
	const struct key_pair none = { { "", "" } };

	save_previous(call->saved, none, none);
	return 0;
}

static int set_keys(struct call *call)
{
	struct subsystem *subsystem = subsystems_lookup(call);
	struct host_keys keys = read_keys(call->saved);
	struct host_keys previous = read_previous_keys(call->saved);

	if (!subsystem)
		return call->error.code;
	subsystem_set_host_keys(subsystem, subsystem_find_host(subsystem, param_string(call->saved, "host")),
				&keys, &previous);
	return 0;
}

static int add(struct call *call)
{
	struct subsystem *subsystem = subsystems_lookup(call);
	struct host_keys keys = read_keys(call->saved);

	if (!subsystem ||
	    subsystem_add_host(subsystem, param_string(call->saved, "host"), &keys, &call->error) < 0)
		return call->error.code;
	return set_keys(call);
}

/* The drain can outlast the call, so it finds the call through a pointer of its own. */
static void drained(void *context, const struct error *error)
{
	struct call *call = *(struct call **)context;

	free(context);
	if (call)
		call_done(call, error);
}

static void stop_waiting(struct timer *timer)
{
	struct call *call = container_of(timer, struct call, timer);

	*(struct call **)call->context = NULL;
	error_format(
		&call->error, -ETIMEDOUT,
		"host %s is removed, but a backend still has I/O in flight for it; its writes may yet land",
		call_string(call, "host"));
	call_done(call, &call->error);
}

static int remove_host(struct call *call)
{
	struct subsystem *subsystem = subsystems_lookup(call);
	/* The call may be of another method, which deletes the host with its subsystem. */
	int64_t timeout =
		method_number(schema_find("nvmf_subsystem_remove_host"), call->params, "timeout_ms");

	if (!subsystem)
		return 0;

	struct call **waiting = malloc(sizeof(struct call *));

	/* The removal is saved, so it must happen even if it cannot be timed. */
	if (!waiting)
		return call_async(subsystem_remove_host(subsystem, param_string(call->saved, "host"),
							call_done, call, &call->error));
	*waiting = call;
	if (subsystem_remove_host(subsystem, param_string(call->saved, "host"), drained, waiting,
				  &call->error) < 0) {
		free(waiting);
		return call->error.code == -ENOENT ? 0 : call->error.code;
	}
	call->context = waiting;
	timeout = MIN(timeout, LONGEST_DRAIN_MS);
	reactor_start_timer(runtime_control(), &call->timer, (uint64_t)timeout * MILLISECOND, stop_waiting);
	return CALL_ASYNC;
}

static const struct object_kind kind = { "nvmf", STAGE_HOST, .make_key = make_key, .destroy = remove_host };

const struct handler host_handlers[] = {
	{ "nvmf_subsystem_add_host", EFFECT_SET, &kind, .check = check_add, .run = add, .dry_run = add,
	  FAILS_AS_INTERNAL },
	{ "nvmf_subsystem_set_keys", EFFECT_CHANGE, &kind, .check = check_keys, .run = set_keys,
	  FAILS_AS_INVALID },
	{ "heddle_revoke_previous_keys", EFFECT_CHANGE, &kind, .check = check_revocation, .run = set_keys },
	{ "nvmf_subsystem_remove_host", EFFECT_DELETE, &kind, FAILS_AS_INTERNAL },
	{ 0 },
};
