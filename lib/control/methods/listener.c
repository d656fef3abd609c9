/* Listeners and their ANA states. The states are saved with the listener, so it never shows others. */
#include "control/methods/listener.h"

#include <stdio.h>
#include <string.h>

#include "control/call.h"
#include "control/methods/mdns.h"
#include "control/methods/params.h"
#include "control/methods/setting.h"
#include "control/methods/subsystem.h"
#include "control/methods/transport.h"
#include "control/object.h"
#include "control/result.h"
#include "nvmf/transport.h"
#include "schema/methods/methods.h"
#include "schema/words.h"

#define KEY "subsystem\t%s\tlistener\t%s"

static int read_address(struct call *call, struct nvme_address *address)
{
	json_t *object = json_object_get(call->params, "listen_address");
	const char *port = param_string(object, "trsvcid");
	bool picks_port = port && strcmp(port, "0") == 0;

	/* The checks of an address refuse port 0, since no host can connect to it. */
	int result = address_from_json(object, picks_port ? NULL : port, address, &call->error);

	if (picks_port)
		memcpy(address->trsvcid, "0", sizeof("0"));
	if (result == 0 && !address->adrfam)
		return error_set(&call->error, -EINVAL, "traddr '%s' must be an IP address, not a name",
				 address->traddr);
	return result;
}

static int make_key(struct call *call)
{
	char text[NVME_ADDRESS_TEXT_SIZE];
	struct nvme_address address;

	if (read_address(call, &address) < 0)
		return call->error.code;
	return call_set_key(call, KEY, call_string(call, "nqn"), nvme_address_format(&address, text));
}

static enum nvme_ana_state read_state(const json_t *params)
{
	const char *name = method_string(schema_find("nvmf_subsystem_add_listener"), params, "ana_state");

	return NVME_ANA_OPTIMIZED + words_find(ANA_STATES, name);
}

static bool is_secure(const json_t *params)
{
	const char *implementation = param_string(params, "sock_impl");

	return param_boolean(params, "secure_channel", false) ||
	       (implementation && strcmp(implementation, "ssl") == 0);
}

static int check_group(struct call *call, int64_t group)
{
	if (param_boolean(call->parent, "ana_reporting", false))
		return subsystems_check_ana_group(call, group);
	return error_set(&call->error, -EINVAL, "subsystem %s has no ANA; create it with ana_reporting",
			 call_string(call, "nqn"));
}

static int check_add(struct call *call)
{
	const json_t *groups = json_object_get(call->params, "ana_states");
	int result = read_state(call->params) == NVME_ANA_OPTIMIZED ? 0 : check_group(call, 0);

	/* Saved, so that no later setting takes TLS away from it. */
	if (strcmp(settings_socket_kind(), "ssl") == 0 && !call_string(call, "sock_impl") &&
	    strcmp(param_string(json_object_get(call->params, "listen_address"), "trtype"), "TCP") == 0)
		put_boolean(call->saved, "secure_channel", true);
	if (is_secure(call->saved) && param_boolean(call->parent, "allow_any_host", false))
		return error_set(&call->error, -EINVAL,
				 "secure_channel admits only hosts that have a psk; turn allow_any_host off");
	for (size_t i = 0; result == 0 && i < json_array_size(groups); i++)
		result = check_group(call, param_number(json_array_get(groups, i), "ana_group", 0));
	return result;
}

static int add(struct call *call)
{
	struct subsystem *subsystem = subsystems_lookup(call);
	const json_t *groups = json_object_get(call->saved, "ana_states");
	struct nvme_address address;

	if (!subsystem || read_address(call, &address) < 0 ||
	    subsystem_add_listener(subsystem, &address, read_state(call->saved), is_secure(call->saved),
				   &call->error) < 0)
		return call->error.code;

	struct listener *listener = container_of(subsystem->listeners.previous, struct listener, link);

	call->context = listener;
	mdns_listeners_changed(subsystem->nqn);
	put_string(json_object_get(call->saved, "listen_address"), "trsvcid", listener->address.trsvcid);
	for (size_t i = 0; i < json_array_size(groups); i++) {
		const json_t *group = json_array_get(groups, i);

		listener_set_ana_state(listener, (uint32_t)param_number(group, "ana_group", 0),
				       read_state(group), &call->error);
	}
	return 0;
}

/* The port is not taken, since a running target may have it. */
static int dry_run_add(struct call *call)
{
	struct nvme_address address;

	if (read_address(call, &address) < 0)
		return call->error.code;
	if (transport_find(address.trtype))
		return 0;
	return error_set(&call->error, -ENODEV,
			 "there is no %s transport; put nvmf_create_transport before it",
			 nvme_trtype_name(address.trtype));
}

static int remove_listener(struct call *call)
{
	struct subsystem *subsystem = subsystems_lookup(call);
	struct nvme_address address;

	/* In a rollback, there may have been no memory to save the port that was picked. */
	if (call->context)
		address = ((struct listener *)call->context)->address;
	else if (read_address(call, &address) < 0)
		return call->error.code;
	if (!subsystem || !subsystem_find_listener(subsystem, &address))
		return 0;
	mdns_listeners_changed(subsystem->nqn);
	return call_async(subsystem_remove_listener(subsystem, &address, call_done, call, &call->error));
}

/* "ana_states" lists the groups that differ from "ana_state", in ascending order. */
static void save_group_state(json_t *saved, int64_t group, const json_t *params)
{
	const json_t *old = json_object_get(saved, "ana_states");
	json_t *groups = json_array();
	size_t position = 0;

	for (size_t i = 0; i < json_array_size(old); i++) {
		int64_t other = param_number(json_array_get(old, i), "ana_group", 0);

		if (other != group)
			json_array_append(groups, json_array_get(old, i));
		position += other < group;
	}
	if (read_state(params) != read_state(saved))
		json_array_insert_new(groups, position,
				      json_pack("{s:I, s:s}", "ana_group", (json_int_t)group, "ana_state",
						param_string(params, "ana_state")));
	json_object_set_new(saved, "ana_states", groups);
	if (json_array_size(json_object_get(saved, "ana_states")) == 0)
		json_object_del(saved, "ana_states");
}

static int check_state(struct call *call)
{
	int64_t group = call_number(call, "anagrpid");

	if (group) {
		save_group_state(call->saved, group, call->params);
	} else {
		json_object_set(call->saved, "ana_state", json_object_get(call->params, "ana_state"));
		json_object_del(call->saved, "ana_states");
	}
	return check_group(call, group);
}

static int set_state(struct call *call)
{
	struct subsystem *subsystem = subsystems_lookup(call);
	struct nvme_address address;

	if (!subsystem || read_address(call, &address) < 0)
		return call->error.code;

	struct listener *listener = subsystem_find_listener(subsystem, &address);

	/* It exists, but comparing two spellings of an address takes memory. */
	if (!listener)
		return error_set_errno(&call->error, -ENOMEM, "cannot find the listener");
	return listener_set_ana_state(listener, (uint32_t)call_number(call, "anagrpid"),
				      read_state(call->params), &call->error);
}

json_t *listeners_describe_address(const struct subsystem *subsystem, const struct listener *listener)
{
	char text[NVME_ADDRESS_TEXT_SIZE];
	char key[KEY_SIZE];

	snprintf(key, sizeof(key), KEY, subsystem->nqn, nvme_address_format(&listener->address, text));
	return address_as_given(&listener->address,
				json_object_get(object_saved_params(key), "listen_address"));
}

static json_t *describe(const struct subsystem *subsystem, const struct listener *listener)
{
	json_t *groups = listener->ana_states ? json_array() : NULL;
	char state[WORD_SIZE];

	for (uint32_t i = 0; groups && i < subsystem->options.max_namespaces; i++) {
		words_at(ANA_STATES, listener->ana_states[i] - NVME_ANA_OPTIMIZED, state);
		json_array_append_new(groups,
				      json_pack("{s:i, s:s}", "ana_group", i + 1, "ana_state", state));
	}
	return json_pack("{s:o, s:o*, s:o*}", "address", listeners_describe_address(subsystem, listener),
			 "ana_states", groups, "secure_channel",
			 listener->port->is_secure ? json_true() : NULL);
}

static int get_listeners(struct call *call)
{
	const struct subsystem *subsystem = subsystems_lookup(call);

	if (!subsystem)
		return call->error.code;
	call_return(call, json_array());
	list_for_each(struct listener, listener, &subsystem->listeners, link)
		json_array_append_new(call->result, describe(subsystem, listener));
	return 0;
}

static const struct object_kind kind = {
	.section = "nvmf",
	.stage = STAGE_LISTENER,
	.make_key = make_key,
	.destroy = remove_listener,
	.shared_lock = TRANSPORTS_LOCK,
};

const struct handler listener_handlers[] = {
	{ "nvmf_subsystem_add_listener", EFFECT_CREATE, &kind, .check = check_add, .run = add,
	  .dry_run = dry_run_add, FAILS_AS_INVALID },
	{ "nvmf_subsystem_remove_listener", EFFECT_DELETE, &kind, FAILS_AS_INVALID },
	{ "nvmf_subsystem_listener_set_ana_state", EFFECT_CHANGE, &kind, .check = check_state,
	  .run = set_state, .code = RPC_INTERNAL_ERROR },
	{ "nvmf_subsystem_get_listeners", .run = get_listeners, FAILS_AS_INVALID },
	{ 0 },
};
