/* Creating, changing and deleting subsystems. */
#include "control/methods/subsystem.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "control/call.h"
#include "control/object.h"
#include "nvmf/subsystem.h"
#include "schema/export.h"
#include "util/text.h"

#define DISCOVERY_KEY "subsystem\t" NVME_DISCOVERY_NQN

struct subsystem *subsystems_lookup(struct call *call)
{
	const char *nqn = call_string(call, "nqn");
	struct subsystem *subsystem = subsystem_find(nqn);

	if (!subsystem)
		error_format(&call->error, -ENODEV,
			     "subsystem %s does not exist; nvmf_get_subsystems lists them", nqn);
	return subsystem;
}

int subsystems_add_discovery(struct error *error)
{
	const struct registration *changer = registry_find("nvmf_subsystem_allow_any_host", error);

	if (object_add(DISCOVERY_KEY, changer->handler))
		return 0;
	return error_set_errno(error, -ENOMEM, "cannot make the discovery subsystem");
}

/* The highest NSID and ANA group. */
static uint32_t max_namespaces(const json_t *saved)
{
	return (uint32_t)method_number(schema_find("nvmf_create_subsystem"), saved, "max_namespaces");
}

int subsystems_check_ana_group(struct call *call, int64_t group)
{
	const char *nqn = call_string(call, "nqn");

	if (group > max_namespaces(call->parent))
		return error_set(&call->error, -EINVAL,
				 "subsystem %s has no ANA group %" PRId64
				 ": max_namespaces limits the group IDs to %u",
				 nqn, group, max_namespaces(call->parent));
	return 0;
}

static int make_key(struct call *call)
{
	return call_set_key(call, "subsystem\t%s", call_string(call, "nqn"));
}

/* The older limits are in KiB: of 512-byte blocks for one, and a power of two of 4 KiB for the other. */
static int read_limits(struct call *call, struct subsystem_options *options)
{
	int64_t zeroes = call_number(call, "max_write_zeroes_size_kib");

	options->dmrsl = (uint32_t)call_number(call, "dmrsl");
	if (json_object_get(call->params, "max_discard_size_kib"))
		options->dmrsl = (uint32_t)(2 * call_number(call, "max_discard_size_kib"));
	options->wzsl = (uint8_t)call_number(call, "wzsl");
	if (zeroes > 0 && (zeroes < 8 || !IS_POWER_OF_TWO(zeroes)))
		return error_set(&call->error, -EINVAL,
				 "'max_write_zeroes_size_kib' must be 0, or a power of two from 8");
	if (json_object_get(call->params, "max_write_zeroes_size_kib"))
		options->wzsl = zeroes ? (uint8_t)__builtin_ctzll((uint64_t)zeroes / 4) : 0;
	return 0;
}

static int read_users(const json_t *params, struct loopback_users *users, struct error *error)
{
	const json_t *list = json_object_get(params, "loopback_users");
	uint64_t id;

	/* The export of 0.1.0 gave no loopback_users. */
	*users = (struct loopback_users){ .is_limited = list || schema_is_export(params) };
	if (json_array_size(list) > ARRAY_SIZE(users->ids))
		return error_set(error, -EINVAL, "'loopback_users' has more than %zu users",
				 ARRAY_SIZE(users->ids));
	for (size_t i = 0; i < json_array_size(list); i++) {
		const char *text = json_string_value(json_array_get(list, i));

		if (strcmp(text, "any") == 0)
			users->is_limited = false;
		else if (text_to_number(text, UINT32_MAX - 1, &id))
			users->ids[users->count++] = (uid_t)id;
		else
			return error_set(error, -EINVAL,
					 "'loopback_users' has '%s'; give numeric user IDs, or any", text);
	}
	return 0;
}

static int check_creation(struct call *call)
{
	int64_t lowest = call_number(call, "min_cntlid");
	int64_t highest = call_number(call, "max_cntlid");

	if (lowest >= 1 && lowest <= highest && highest <= NVME_CNTLID_MAX)
		return 0;
	call->rpc_error_code = RPC_INVALID_PARAMS;
	return error_set(&call->error, -EINVAL,
			 "Invalid cntlid range [%" PRId64 "-%" PRId64
			 "]: min_cntlid to max_cntlid must be a range "
			 "within 1 to %d",
			 lowest, highest, NVME_CNTLID_MAX);
}

static int create(struct call *call)
{
	struct subsystem_options options = subsystem_default_options();
	const char *nqn = call_string(call, "nqn");
	struct subsystem *subsystem;

	text_copy(options.serial_number, sizeof(options.serial_number), call_string(call, "serial_number"));
	text_copy(options.model_number, sizeof(options.model_number), call_string(call, "model_number"));
	options.max_namespaces = max_namespaces(call->params);
	options.allow_any_host = call_boolean(call, "allow_any_host");
	options.ana_reporting = call_boolean(call, "ana_reporting");
	options.min_cntlid = (uint16_t)call_number(call, "min_cntlid");
	options.max_cntlid = (uint16_t)call_number(call, "max_cntlid");
	if (read_limits(call, &options) < 0 ||
	    read_users(call->params, &options.loopback_users, &call->error) < 0 ||
	    subsystem_create(nqn, &options, &subsystem, &call->error) < 0)
		return error_prefix(&call->error, "Unable to create subsystem %.223s", nqn);
	if (call->is_restoring)
		subsystem_set_ready(subsystem, false);
	return 0;
}

static int check_deletion(struct call *call)
{
	if (strcmp(call->key, DISCOVERY_KEY) != 0)
		return 0;
	return error_set(&call->error, -EINVAL,
			 "the discovery subsystem cannot be deleted; remove its listeners");
}

static int destroy(struct call *call)
{
	struct subsystem *subsystem = subsystems_lookup(call);

	return subsystem ? call_async(subsystem_delete(subsystem, call_done, call, &call->error)) : 0;
}

/* The discovery subsystem is saved as this very call, so it needs the NQN too. */
static int check_allow_any_host(struct call *call)
{
	json_object_set(call->saved, "nqn", json_object_get(call->params, "nqn"));
	json_object_set(call->saved, "allow_any_host", json_object_get(call->params, "allow_any_host"));
	return 0;
}

static int set_allow_any_host(struct call *call)
{
	struct subsystem *subsystem = subsystems_lookup(call);

	if (!subsystem)
		return call->error.code;
	subsystem_allow_any_host(subsystem, param_boolean(call->saved, "allow_any_host", false));
	return 0;
}

static int check_users(struct call *call)
{
	if (strcmp(call->key, DISCOVERY_KEY) == 0)
		return error_set(&call->error, -EINVAL, "the discovery subsystem has no loopback_users");
	json_object_set(call->saved, "loopback_users", json_object_get(call->params, "loopback_users"));
	return read_users(call->params, &(struct loopback_users){ 0 }, &call->error);
}

static int set_users(struct call *call)
{
	struct subsystem *subsystem = subsystems_lookup(call);
	struct loopback_users users;

	if (!subsystem || read_users(call->saved, &users, &call->error) < 0)
		return call->error.code;
	subsystem_set_loopback_users(subsystem, &users);
	return 0;
}

static const struct object_kind kind = { "nvmf", STAGE_SUBSYSTEM, .make_key = make_key, .destroy = destroy };

const struct handler subsystem_handlers[] = {
	{ "nvmf_create_subsystem", EFFECT_CREATE, &kind, .check = check_creation, .run = create,
	  .dry_run = create, .code = RPC_INTERNAL_ERROR },
	{ "nvmf_delete_subsystem", EFFECT_DELETE, &kind, .check = check_deletion, FAILS_AS_INVALID },
	{ "nvmf_subsystem_allow_any_host", EFFECT_CHANGE, &kind, .check = check_allow_any_host,
	  .run = set_allow_any_host, FAILS_AS_INVALID },
	{ "heddle_set_loopback_users", EFFECT_CHANGE, &kind, .check = check_users, .run = set_users },
	{ 0 },
};
