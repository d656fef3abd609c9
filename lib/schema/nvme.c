/* SPDK's names and units for a path and its options, turned into the library's. */
#include "schema/nvme.h"

#include <stdio.h>
#include <string.h>

#include "util/text.h"

int schema_nvme_transport(const json_t *params, char text[SCHEMA_NVME_TRANSPORT_SIZE], struct error *error)
{
	static const char *const keys[] = { "trtype", "adrfam",	 "traddr",   "trsvcid",
					    "subnqn", "hostnqn", "hostaddr", "hostsvcid" };

	text[0] = '\0';
	for (size_t i = 0; i < ARRAY_SIZE(keys); i++) {
		const char *value = param_string(params, keys[i]);
		size_t length = strlen(text);

		/* It would start another key. */
		if (value && strchr(value, ' '))
			return error_set(error, -EINVAL, "%s '%s' has a space", keys[i], value);
		if (value && value[0])
			snprintf(text + length, SCHEMA_NVME_TRANSPORT_SIZE - length, "%s:%s ", keys[i],
				 value);
	}
	return 0;
}

static int32_t from_seconds(int64_t seconds)
{
	return seconds < 0 ? HEDDLE_FOREVER : (int32_t)MIN(seconds * 1000, INT32_MAX);
}

static int32_t from_microseconds(int64_t microseconds)
{
	return (int32_t)MIN(microseconds / 1000 + (microseconds % 1000 > 0), INT32_MAX);
}

static int64_t inherit(const json_t *defaults, const json_t *attach, const char *name, int64_t fallback)
{
	return param_number(attach, name, param_number(defaults, name, fallback));
}

static uint32_t priority_of(const json_t *attach)
{
	const char *text = param_string(attach, "priority");
	uint64_t priority;

	return text && text_to_number(text, INT32_MAX, &priority) ? (uint32_t)priority : 0;
}

uint32_t schema_zerocopy_threshold(const json_t *sockets)
{
	return (uint32_t)MIN((uint64_t)param_number(sockets, "zerocopy_threshold", 0), UINT32_MAX);
}

void schema_nvme_sockets(const json_t *sockets, struct heddle_connect_options *options)
{
	if (!param_boolean(sockets, "enable_zerocopy_send_client", false))
		return;
	options->flags |= HEDDLE_CONNECT_ZEROCOPY;
	options->zerocopy_threshold = schema_zerocopy_threshold(sockets);
}

struct heddle_connect_options schema_nvme_options(const json_t *defaults, const json_t *attach)
{
	const char *action = param_string(defaults, "action_on_timeout");
	const char *host_nqn = param_string(attach, "hostnqn");
	bool acts = action && strcmp(action, "none") != 0;

	return (struct heddle_connect_options){
		.size = sizeof(struct heddle_connect_options),
		.flags = (param_boolean(attach, "hdgst", false) ? HEDDLE_CONNECT_HEADER_DIGEST : 0) |
			 (param_boolean(attach, "ddgst", false) ? HEDDLE_CONNECT_DATA_DIGEST : 0) |
			 (inherit(defaults, attach, "ctrlr_loss_timeout_sec", 1)
				  ? 0
				  : HEDDLE_CONNECT_NO_RECONNECT),
		.host_nqn = host_nqn && host_nqn[0] ? host_nqn : NULL,
		.keep_alive_ms = (int32_t)param_number(defaults, "keep_alive_timeout_ms", 0),
		.connect_timeout_ms =
			from_microseconds(param_number(attach, "fabrics_connect_timeout_us", 0)),
		.io_timeout_ms = acts ? from_microseconds(param_number(defaults, "timeout_us", 0)) : 0,
		.loss_timeout_ms = from_seconds(inherit(defaults, attach, "ctrlr_loss_timeout_sec", 0)),
		.reconnect_delay_ms = from_seconds(inherit(defaults, attach, "reconnect_delay_sec", 0)),
		.fast_fail_timeout_ms =
			from_seconds(inherit(defaults, attach, "fast_io_fail_timeout_sec", 0)),
		.socket_priority = priority_of(attach),
	};
}

void schema_nvme_policy(const json_t *params, enum heddle_policy *policy)
{
	const char *name = param_string(params, "policy");
	const char *selector = param_string(params, "selector");

	if (!name)
		return;
	if (strcmp(name, "active_passive") == 0)
		*policy = HEDDLE_POLICY_ACTIVE_PASSIVE;
	else if (selector && strcmp(selector, "queue_depth") == 0)
		*policy = HEDDLE_POLICY_QUEUE_DEPTH;
	else
		*policy = HEDDLE_POLICY_ROUND_ROBIN;
}
