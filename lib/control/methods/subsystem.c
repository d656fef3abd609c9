/* Subsystems, and who is connected to them. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "control/call.h"
#include "control/methods/methods.h"
#include "control/object.h"
#include "target/controller.h"
#include "target/namespace.h"
#include "util/text.h"

#define DISCOVERY_KEY "subsystem\t" NVME_DISCOVERY_NQN

struct subsystem *subsystems_lookup(struct call *call)
{
	const char *nqn = param_string(call->params, "nqn");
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
	int64_t given = param_number(saved, "max_namespaces", 0);

	return given ? (uint32_t)given : subsystem_default_options().max_namespaces;
}

int subsystems_check_ana_group(struct call *call, int64_t group)
{
	const char *nqn = param_string(call->params, "nqn");

	if (group > max_namespaces(call->parent))
		return error_set(&call->error, -EINVAL,
				 "subsystem %s has no ANA group %" PRId64 ": max_namespaces ends them at %u",
				 nqn, group, max_namespaces(call->parent));
	return 0;
}

static int identify(struct call *call)
{
	return call_set_key(call, "subsystem\t%s", param_string(call->params, "nqn"));
}

/* The older limits are in KiB: of 512-byte blocks for one, and a power of two of 4 KiB for the other. */
static int read_limits(const json_t *params, struct subsystem_options *options, struct error *error)
{
	int64_t discard = param_number(params, "max_discard_size_kib", -1);
	int64_t zeroes = param_number(params, "max_write_zeroes_size_kib", -1);

	options->dmrsl =
		(uint32_t)(discard >= 0 ? 2 * discard : param_number(params, "dmrsl", options->dmrsl));
	options->wzsl = (uint8_t)param_number(params, "wzsl", options->wzsl);
	if (zeroes > 0 && (zeroes < 8 || !IS_POWER_OF_TWO(zeroes)))
		return error_set(error, -EINVAL,
				 "'max_write_zeroes_size_kib' must be 0, or a power of two from 8");
	if (zeroes >= 0)
		options->wzsl = zeroes ? (uint8_t)__builtin_ctzll((uint64_t)zeroes / 4) : 0;
	return 0;
}

static int create(struct call *call)
{
	struct subsystem_options options = subsystem_default_options();
	const json_t *params = call->params;
	const char *nqn = param_string(params, "nqn");
	const char *serial = param_string(params, "serial_number");
	const char *model = param_string(params, "model_number");
	struct subsystem *subsystem;

	if (serial)
		text_copy(options.serial_number, sizeof(options.serial_number), serial);
	if (model)
		text_copy(options.model_number, sizeof(options.model_number), model);
	options.max_namespaces = max_namespaces(params);
	options.allow_any_host = param_boolean(params, "allow_any_host", false);
	options.ana_reporting = param_boolean(params, "ana_reporting", false);
	options.min_cntlid = (uint16_t)param_number(params, "min_cntlid", options.min_cntlid);
	options.max_cntlid = (uint16_t)param_number(params, "max_cntlid", options.max_cntlid);
	if (read_limits(params, &options, &call->error) < 0 ||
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

static void put_identifier(json_t *object, const char *name, const uint8_t *bytes, size_t size)
{
	static const uint8_t zeros[16];
	char text[2 * sizeof(zeros) + 1];

	text_from_bytes(text, bytes, size);
	if (memcmp(bytes, zeros, size) != 0)
		put_string(object, name, text);
}

static json_t *describe_namespace(const struct subsystem *subsystem, const struct namespace *namespace)
{
	const struct namespace_options *options = &namespace->options;
	json_t *object = json_object();
	char uuid[UUID_TEXT_SIZE];

	uuid_to_text(&options->uuid, uuid);
	put_number(object, "nsid", options->nsid);
	put_string(object, "bdev_name", namespace->bdev->name);
	put_string(object, "name", namespace->bdev->name);
	put_identifier(object, "nguid", options->nguid, sizeof(options->nguid));
	put_identifier(object, "eui64", options->eui64, sizeof(options->eui64));
	put_string(object, "uuid", uuid);
	if (subsystem->options.ana_reporting)
		put_number(object, "anagrpid", options->anagrpid);
	return object;
}

static json_t *describe_host(const struct allowed_host *host)
{
	const struct host_keys *keys = &host->keys;

	return json_pack("{s:s, s:s*, s:s*}", "nqn", host->nqn, "dhchap_key",
			 keys->dhchap[0] ? keys->dhchap : NULL, "dhchap_ctrlr_key",
			 keys->dhchap_controller[0] ? keys->dhchap_controller : NULL);
}

static json_t *describe(const struct subsystem *subsystem)
{
	const struct subsystem_options *options = &subsystem->options;
	json_t *addresses = json_array();
	json_t *hosts = json_array();

	list_for_each(struct listener, listener, &subsystem->listeners, link)
		json_array_append_new(addresses, listeners_describe_address(subsystem, listener));
	list_for_each(struct allowed_host, host, &subsystem->hosts.all, link)
		json_array_append_new(hosts, describe_host(host));

	json_t *object = json_pack("{s:s, s:s, s:o, s:b, s:o}", "nqn", subsystem->nqn, "subtype",
				   subsystem->is_discovery ? "Discovery" : "NVMe", "listen_addresses",
				   addresses, "allow_any_host", options->allow_any_host, "hosts", hosts);

	if (subsystem->is_discovery)
		return object;

	json_t *namespaces = json_array();

	put_string(object, "serial_number", options->serial_number);
	put_string(object, "model_number", options->model_number);
	put_number(object, "max_namespaces", options->max_namespaces);
	put_boolean(object, "passthrough", false);
	put_number(object, "min_cntlid", options->min_cntlid);
	put_number(object, "max_cntlid", options->max_cntlid);
	put_number(object, "dmrsl", options->dmrsl);
	put_number(object, "wzsl", options->wzsl);
	list_for_each(struct namespace, namespace, &subsystem->namespaces, link)
		json_array_append_new(namespaces, describe_namespace(subsystem, namespace));
	json_object_set_new(object, "namespaces", namespaces);
	return object;
}

static int get_subsystems(struct call *call)
{
	if (param_string(call->params, "nqn")) {
		const struct subsystem *subsystem = subsystems_lookup(call);

		return subsystem ? call_return(call, json_pack("[o]", describe(subsystem)))
				 : call->error.code;
	}
	call_return(call, json_array());
	list_for_each(struct subsystem, subsystem, target_subsystems(), link)
		json_array_append_new(call->result, describe(subsystem));
	return 0;
}

static void add_controller(json_t *array, const struct subsystem *subsystem,
			   const struct controller *controller)
{
	char hostid[UUID_TEXT_SIZE];

	uuid_to_text(&controller->hostid, hostid);
	json_array_append_new(array, json_pack("{s:i, s:s, s:s, s:s, s:i}", "cntlid", controller->cntlid,
					       "cntrltype", subsystem->is_discovery ? "discovery" : "io",
					       "hostnqn", controller->hostnqn, "hostid", hostid,
					       "num_io_qpairs", controller->io_queue_count));
}

static const char *queue_state_name(const struct queue_info *queue)
{
	if (queue->is_closing)
		return "deactivating";
	return queue->is_authenticating ? "authenticating" : "enabled";
}

static void add_queues(json_t *array, const struct subsystem *subsystem, const struct controller *controller)
{
	list_for_each(struct queue_info, queue, &controller->queues, link) {
		json_t *object = json_object();

		put_number(object, "cntlid", controller->cntlid);
		put_number(object, "qid", queue->qid);
		put_string(object, "state", queue_state_name(queue));
		if (queue->hash)
			json_object_set_new(object, "auth",
					    json_pack("{s:s, s:s, s:s}", "state", "completed", "digest",
						      auth_hash_name(queue->hash), "dhgroup",
						      auth_group_name(queue->group)));
		json_object_set_new(object, "thread", stats_thread_name(queue->reactor));
		put_string(object, "hostnqn", controller->hostnqn);
		json_object_set_new(object, "listen_address", address_to_json(&queue->local));
		json_object_set_new(object, "peer_address", address_to_json(&queue->peer));
		json_array_append_new(array, object);
	}
}

static int list_controllers(struct call *call, void (*add)(json_t *array, const struct subsystem *subsystem,
							   const struct controller *controller))
{
	const struct subsystem *subsystem = subsystems_lookup(call);

	if (!subsystem)
		return call->error.code;
	call_return(call, json_array());
	list_for_each(struct controller, controller, &subsystem->controllers, link)
		add(call->result, subsystem, controller);
	return 0;
}

static int get_controllers(struct call *call)
{
	return list_controllers(call, add_controller);
}

static int get_qpairs(struct call *call)
{
	return list_controllers(call, add_queues);
}

static const struct kind kind = { "nvmf", STAGE_SUBSYSTEM, .identify = identify, .destroy = destroy };

const struct handler subsystem_handlers[] = {
	{ "nvmf_create_subsystem", EFFECT_CREATE, &kind, .run = create, .dry_run = create,
	  .code = RPC_INTERNAL_ERROR },
	{ "nvmf_delete_subsystem", EFFECT_DELETE, &kind, .check = check_deletion, FAILS_AS_INVALID },
	{ "nvmf_subsystem_allow_any_host", EFFECT_CHANGE, &kind, .check = check_allow_any_host,
	  .run = set_allow_any_host, FAILS_AS_INVALID },
	{ "nvmf_get_subsystems", .run = get_subsystems },
	{ "nvmf_subsystem_get_controllers", .run = get_controllers, FAILS_AS_INVALID },
	{ "nvmf_subsystem_get_qpairs", .run = get_qpairs, FAILS_AS_INVALID },
	{ 0 },
};
