/* A path's transport string and options, checked and with the defaults filled in. */
#pragma once

#include <heddle/heddle.h>

#include "auth/dhchap.h"
#include "host/transport.h"

/* Times are in nanoseconds, and may be NEVER where the option may be HEDDLE_FOREVER. */
struct host_settings {
	struct host_endpoint_settings endpoint;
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
