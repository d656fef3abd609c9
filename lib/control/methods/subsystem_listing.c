/* Listing subsystems, and who is connected to them. */
#include "control/methods/subsystem_listing.h"

#include <string.h>

#include "control/call.h"
#include "control/methods/listener.h"
#include "control/methods/params.h"
#include "control/methods/stats.h"
#include "control/methods/subsystem.h"
#include "control/result.h"
#include "nvmf/controller.h"
#include "nvmf/namespace.h"
#include "nvmf/subsystem.h"
#include "util/text.h"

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

static void put_key(json_t *object, const char *member, const char *name)
{
	if (name[0] && keyring_find(name))
		put_string(object, member, name);
}

/* A previous key that has left the keyring admits nobody, and is not shown. */
static json_t *describe_host(const struct allowed_host *host)
{
	const struct host_keys *keys = &host->keys;
	json_t *object = json_pack("{s:s, s:s*, s:s*, s:s*}", "nqn", host->nqn, "dhchap_key",
				   keys->dhchap[0] ? keys->dhchap : NULL, "dhchap_ctrlr_key",
				   keys->dhchap_controller[0] ? keys->dhchap_controller : NULL, "psk",
				   keys->psk[0] ? keys->psk : NULL);

	put_key(object, "previous_dhchap_key", host->previous.dhchap);
	put_key(object, "previous_dhchap_ctrlr_key", host->previous.dhchap_controller);
	put_key(object, "previous_psk", host->previous.psk);
	return object;
}

static json_t *describe_users(const struct loopback_users *users)
{
	json_t *list = json_array();

	for (size_t i = 0; i < users->count; i++)
		json_array_append_new(list, json_sprintf("%u", users->ids[i]));
	return list;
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
	if (options->loopback_users.is_limited)
		json_object_set_new(object, "loopback_users", describe_users(&options->loopback_users));
	list_for_each(struct namespace, namespace, &subsystem->namespaces, link)
		json_array_append_new(namespaces, describe_namespace(subsystem, namespace));
	json_object_set_new(object, "namespaces", namespaces);
	return object;
}

static int get_subsystems(struct call *call)
{
	if (call_string(call, "nqn")) {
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

const struct handler subsystem_listing_handlers[] = {
	{ "nvmf_get_subsystems", .run = get_subsystems },
	{ "nvmf_subsystem_get_controllers", .run = get_controllers, FAILS_AS_INVALID },
	{ "nvmf_subsystem_get_qpairs", .run = get_qpairs, FAILS_AS_INVALID },
	{ 0 },
};
