/* The hosts that may use a subsystem. One is admitted only once that is saved, since it may write at once. */
#include "control/methods/host.h"

#include <inttypes.h>
#include <stdlib.h>

#include "control/call.h"
#include "control/methods/keyring.h"
#include "control/methods/subsystem.h"
#include "reactor/runtime.h"
#include "util/text.h"

#define LONGEST_DRAIN_MS INT32_MAX

static int identify(struct call *call)
{
	return call_set_key(call, "subsystem\t%s\thost\t%s", call_string(call, "nqn"),
			    call_string(call, "host"));
}

static int check_add(struct call *call)
{
	const char *host = call_string(call, "host");

	if (call->exists)
		return error_set(&call->error, -EEXIST, "subsystem %s has host %s already",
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

static int check_keys(struct call *call)
{
	keys_replace(call->saved, call->params);
	return keys_read(call, NULL);
}

static int set_keys(struct call *call)
{
	struct subsystem *subsystem = subsystems_lookup(call);

	if (!subsystem)
		return call->error.code;
	subsystem_find_host(subsystem, param_string(call->saved, "host"))->keys = read_keys(call->saved);
	return 0;
}

static int add(struct call *call)
{
	struct subsystem *subsystem = subsystems_lookup(call);
	struct host_keys keys = read_keys(call->saved);

	if (!subsystem)
		return call->error.code;
	return subsystem_add_host(subsystem, param_string(call->saved, "host"), &keys, &call->error);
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
	error_format(&call->error, -ETIMEDOUT,
		     "host %s is removed, but a backend still has I/O of it; its writes may yet land",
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

static const struct kind kind = { "nvmf", STAGE_HOST, .identify = identify, .destroy = remove_host };

const struct handler host_handlers[] = {
	{ "nvmf_subsystem_add_host", EFFECT_SET, &kind, .check = check_add, .run = add, .dry_run = add,
	  FAILS_AS_INTERNAL },
	{ "nvmf_subsystem_set_keys", EFFECT_CHANGE, &kind, .check = check_keys, .run = set_keys,
	  FAILS_AS_INVALID },
	{ "nvmf_subsystem_remove_host", EFFECT_DELETE, &kind, FAILS_AS_INTERNAL },
	{ 0 },
};
