/* A path's transport string and options, checked and with the defaults filled in. */
#pragma once

#include <heddle/heddle.h>

#include "auth/dhchap.h"
#include "auth/psk.h"
#include "nvme/transport_id.h"
#include "tcp/socket.h"
#include "util/uuid.h"

/* The part that a transport sees. */
struct host_endpoint_settings {
	struct nvme_transport_id id;
	bool header_digest;
	bool data_digest;
	bool zerocopy;
	uint32_t zerocopy_threshold;
	struct tcp_tuning tuning;
	uint8_t tos; /* For RDMA only, like the next. 0 leaves the kernel's default. */
	uint8_t ack_timeout;
	struct auth_key psk; /* For TCP only. With it, every queue uses TLS. */
	enum psk_scheme psk_scheme;
	const char *host_nqn;
};

/* Times are in nanoseconds, and may be NEVER where the option may be HEDDLE_FOREVER. */
struct host_settings {
	struct host_endpoint_settings endpoint;
	const struct uuid *host_id;
	uint64_t keep_alive; /* 0 for none. */
	uint64_t connect_timeout;
	uint64_t io_timeout;
	uint64_t loss_timeout;
	uint64_t fast_fail_timeout; /* At most loss_timeout. */
	uint64_t reconnect_delay;   /* 0 to back off. */
	struct dhchap_settings dhchap;
	bool authenticates_only_if_asked;
};

/* They hold keys. Declare a local copy with HOST_WIPED, and it is wiped however its function returns. */
void host_settings_wipe(struct host_settings *settings);
#define HOST_WIPED __attribute__((cleanup(host_settings_wipe)))

/* Replaces the two keys. */
int host_read_keys(struct dhchap_settings *dhchap, const char *host_key, const char *controller_key,
		   struct error *error);

/* `known` becomes a copy of the options, with every member that this version has. */
int host_read_settings(struct host_settings *settings, struct heddle_connect_options *known,
		       const char *transport, const struct heddle_connect_options *options,
		       struct heddle_error *error);
