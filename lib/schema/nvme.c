/* SPDK's names and units for a path and its options, turned into the library's. */
#include "schema/nvme.h"

#include <stdio.h>
#include <string.h>

#include "util/text.h"

int schema_nvme_transport(const json_t *params, char text[SCHEMA_NVME_TRANSPORT_SIZE], struct error *error)
{
	static const char *const keys[] = {
		"trtype", "adrfam", "traddr", "trsvcid", "hostaddr", "hostsvcid"
	};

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

static int64_t inherit(const json_t *defaults, const json_t *attach, const char *name)
{
	return param_number(json_object_get(attach, name) ? attach : defaults, name, 0);
}

bool schema_zerocopy(const struct method *method, const json_t *sockets, const char *name)
{
	if (!json_object_get(sockets, name) && json_object_get(sockets, "enable_zerocopy_send"))
		return param_boolean(sockets, "enable_zerocopy_send", false);
	return method_boolean(method, sockets, name);
}

uint32_t schema_zerocopy_threshold(const json_t *sockets)
{
	return (uint32_t)MIN((uint64_t)param_number(sockets, "zerocopy_threshold", 0), UINT32_MAX);
}

void schema_nvme_sockets(const json_t *sockets, struct heddle_connect_options *options)
{
	if (!schema_zerocopy(schema_find("sock_impl_set_options"), sockets, "enable_zerocopy_send_client"))
		return;
	options->flags |= HEDDLE_CONNECT_ZEROCOPY;
	if (schema_zerocopy_threshold(sockets))
		options->zerocopy_threshold = schema_zerocopy_threshold(sockets);
}

void schema_nvme_options(const json_t *defaults, const json_t *attach, struct heddle_connect_options *options)
{
	const char *action = param_string(defaults, "action_on_timeout");
	const char *host_nqn = param_string(attach, "hostnqn");
	const char *priority = param_string(attach, "priority");
	int64_t tos = param_number(defaults, "transport_tos", 0);
	int64_t ack_timeout = param_number(defaults, "transport_ack_timeout", 0);
	bool has_loss_timeout = json_object_get(attach, "ctrlr_loss_timeout_sec") ||
				json_object_get(defaults, "ctrlr_loss_timeout_sec");
	uint64_t number;

	options->size = sizeof(*options);
	if (param_boolean(attach, "hdgst", false))
		options->flags |= HEDDLE_CONNECT_HEADER_DIGEST;
	if (param_boolean(attach, "ddgst", false))
		options->flags |= HEDDLE_CONNECT_DATA_DIGEST;
	if (has_loss_timeout && inherit(defaults, attach, "ctrlr_loss_timeout_sec") == 0)
		options->flags |= HEDDLE_CONNECT_NO_RECONNECT;
	if (host_nqn && host_nqn[0])
		options->host_nqn = host_nqn;
	if (priority && text_to_number(priority, INT32_MAX, &number) && number > 0)
		options->socket_priority = (uint32_t)number;
	if (action && strcmp(action, "none") != 0)
		options->io_timeout_ms = from_microseconds(param_number(defaults, "timeout_us", 0));
	options->congestion_control = param_string(defaults, "congestion_control");
	if (tos > 0)
		options->transport_tos = (uint32_t)tos;
	/* SPDK takes more, as the most. */
	if (ack_timeout > 0)
		options->transport_ack_timeout = (uint32_t)MIN(ack_timeout, HEDDLE_MAX_ACK_TIMEOUT);
	options->keep_alive_ms = (int32_t)param_number(defaults, "keep_alive_timeout_ms", 0);
	options->connect_timeout_ms =
		from_microseconds(param_number(attach, "fabrics_connect_timeout_us", 0));
	options->loss_timeout_ms = from_seconds(inherit(defaults, attach, "ctrlr_loss_timeout_sec"));
	options->reconnect_delay_ms = from_seconds(inherit(defaults, attach, "reconnect_delay_sec"));
	options->fast_fail_timeout_ms = from_seconds(inherit(defaults, attach, "fast_io_fail_timeout_sec"));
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

size_t schema_nvme_split_bdev_name(const char *name, uint32_t *nsid)
{
	const char *mark = strrchr(name, 'n');
	uint64_t number;

	if (!mark || mark[1] == '0' || !text_to_number(mark + 1, UINT32_MAX, &number))
		return 0;
	*nsid = (uint32_t)number;
	return (size_t)(mark - name);
}
