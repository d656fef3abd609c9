/* Options and their defaults. */
#include "host/settings.h"

#include <string.h>

#include "host/abi.h"
#include "util/clock.h"
#include "util/defaults.h"

void host_settings_wipe(struct host_settings *settings)
{
	explicit_bzero(settings, sizeof(*settings));
}

static bool is_given(const char *text)
{
	return text && text[0];
}

static int read_key(struct auth_key *key, const char *name, const char *text, enum auth_key_type type,
		    struct error *error)
{
	auth_key_wipe(key);
	return is_given(text) && auth_key_parse(key, text, type, error) < 0 ? error_prefix(error, "%s", name)
									    : 0;
}

int host_read_keys(struct dhchap_settings *dhchap, const char *host_key, const char *controller_key,
		   struct error *error)
{
	if (is_given(controller_key) && !is_given(host_key))
		return error_set(error, -EINVAL, "dhchap_ctrlr_key needs dhchap_key too");
	if (read_key(&dhchap->host_key, "dhchap_key", host_key, AUTH_KEY_DHCHAP, error) < 0)
		return error->code;
	return read_key(&dhchap->controller_key, "dhchap_ctrlr_key", controller_key, AUTH_KEY_DHCHAP, error);
}

static int apply_security(struct host_settings *settings, const struct heddle_connect_options *options,
			  struct error *error)
{
	struct dhchap_settings *dhchap = &settings->dhchap;

	if (!is_given(options->dhchap_digests))
		dhchap->hashes = AUTH_ALL_HASHES;
	else if (auth_parse_hashes(options->dhchap_digests, &dhchap->hashes, error) < 0)
		return error->code;
	if (!is_given(options->dhchap_dhgroups))
		dhchap->groups = AUTH_ALL_GROUPS;
	else if (auth_parse_groups(options->dhchap_dhgroups, &dhchap->groups, error) < 0)
		return error->code;
	settings->endpoint.psk_scheme =
		options->flags & HEDDLE_CONNECT_TLS_IDENTITY_1 ? PSK_VERSION_1 : PSK_VERSION_0;
	if (read_key(&settings->endpoint.psk, "psk", options->psk, AUTH_KEY_TLS, error) < 0)
		return error->code;
	return host_read_keys(dhchap, options->dhchap_key, options->dhchap_ctrlr_key, error);
}

static int apply_rdma_options(struct host_endpoint_settings *endpoint,
			      const struct heddle_connect_options *options, struct error *error)
{
	if (options->transport_tos > UINT8_MAX)
		return error_set(error, -EINVAL, "transport_tos is at most %d, not %u", UINT8_MAX,
				 options->transport_tos);
	if (options->transport_ack_timeout > HEDDLE_MAX_ACK_TIMEOUT)
		return error_set(error, -EINVAL, "transport_ack_timeout is an exponent of at most %d, not %u",
				 HEDDLE_MAX_ACK_TIMEOUT, options->transport_ack_timeout);
	endpoint->tos = (uint8_t)options->transport_tos;
	endpoint->ack_timeout = (uint8_t)options->transport_ack_timeout;
	return 0;
}

static int apply_options(struct host_settings *settings, const struct heddle_connect_options *options,
			 struct error *error)
{
	const struct {
		const char *name;
		uint64_t *target;
		uint64_t fallback;
		int32_t value;
		bool may_be_forever;
	} times[] = {
		{ "keep_alive_ms", &settings->keep_alive, HOST_DEFAULT_KEEP_ALIVE_MS * MILLISECOND,
		  options->keep_alive_ms, false },
		{ "connect_timeout_ms", &settings->connect_timeout, 10 * SECOND, options->connect_timeout_ms,
		  false },
		{ "io_timeout_ms", &settings->io_timeout, HOST_DEFAULT_IO_TIMEOUT_SEC * SECOND,
		  options->io_timeout_ms, true },
		{ "loss_timeout_ms", &settings->loss_timeout, 60 * SECOND, options->loss_timeout_ms, true },
		{ "reconnect_delay_ms", &settings->reconnect_delay, 0, options->reconnect_delay_ms, false },
		{ "fast_fail_timeout_ms", &settings->fast_fail_timeout, NEVER, options->fast_fail_timeout_ms,
		  true },
	};

	for (size_t i = 0; i < ARRAY_SIZE(times); i++) {
		if (times[i].value > 0)
			*times[i].target = (uint64_t)times[i].value * MILLISECOND;
		else if (times[i].value == 0)
			*times[i].target = times[i].fallback;
		else if (times[i].value == HEDDLE_FOREVER && times[i].may_be_forever)
			*times[i].target = NEVER;
		else
			return error_set(error, -EINVAL, "%s is %d: give milliseconds, or 0 for the default",
					 times[i].name, times[i].value);
	}
	if (options->flags & HEDDLE_CONNECT_NO_RECONNECT)
		settings->loss_timeout = 0;
	settings->fast_fail_timeout = MIN(settings->fast_fail_timeout, settings->loss_timeout);
	settings->endpoint.header_digest = options->flags & HEDDLE_CONNECT_HEADER_DIGEST;
	settings->endpoint.data_digest = options->flags & HEDDLE_CONNECT_DATA_DIGEST;
	settings->endpoint.zerocopy = options->flags & HEDDLE_CONNECT_ZEROCOPY;
	settings->endpoint.zerocopy_threshold = options->zerocopy_threshold;
	settings->endpoint.tuning = (struct tcp_tuning){
		.priority = options->socket_priority,
		.busy_poll_usecs = options->busy_poll_usecs,
		.busy_poll_budget = options->busy_poll_budget,
		.prefer_busy_poll = options->flags & HEDDLE_CONNECT_PREFER_BUSY_POLL,
	};
	if (tcp_congestion_name_copy(settings->endpoint.tuning.congestion_control,
				     options->congestion_control, error) < 0)
		return error->code;
	return apply_rdma_options(&settings->endpoint, options, error);
}

int host_read_settings(struct host_settings *settings, struct heddle_connect_options *known,
		       const char *transport, const struct heddle_connect_options *options,
		       struct heddle_error *error)
{
	uint32_t flags = HEDDLE_CONNECT_HEADER_DIGEST | HEDDLE_CONNECT_DATA_DIGEST |
			 HEDDLE_CONNECT_NO_RECONNECT | HEDDLE_CONNECT_TLS_IDENTITY_1 |
			 HEDDLE_CONNECT_ZEROCOPY | HEDDLE_CONNECT_PREFER_BUSY_POLL;
	int result = host_import_options(known, sizeof(*known), HOST_MIN_SIZE_CONNECT_OPTIONS, options, flags,
					 error);
	struct error cause;

	*settings = (struct host_settings){ 0 };
	if (result < 0)
		return result;
	if (apply_options(settings, known, &cause) < 0 || apply_security(settings, known, &cause) < 0 ||
	    nvme_transport_id_parse(&settings->endpoint.id, transport ? transport : "", &cause) < 0)
		return host_export_error(error, &cause);
	if (!known->socket_priority)
		settings->endpoint.tuning.priority = settings->endpoint.id.priority;
	return 0;
}
