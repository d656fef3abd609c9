/* The reasons for which a command waits, in words. */
#include "in_flight.h"

#include "schema/schema.h"
#include "util/clock.h"

/* Commands wait for buffers because of the others, so of equally old ones they are named last. */
static const struct {
	const char *commands;
	const char *oldest;
	const char *reason;
	const char *remedy;
} reasons[] = {
	{ "in_flight_backend", "oldest_backend_ns", "the backend",
	  "look at the device behind the namespace" },
	{ "in_flight_peer", "oldest_peer_ns", "the peer",
	  "look at the host and the network: data is not being sent or read" },
	{ "in_flight_rate_limit", "oldest_rate_limit_ns", "a rate limit",
	  "raise the limit, or lower the host's queue depth; heddle_qos_get_limits lists the limits" },
	{ "in_flight_buffers", "oldest_buffers_ns", "buffers",
	  "see what the older commands of this host and disk wait for, or raise the pools with "
	  "iobuf_set_options" },
};

struct in_flight in_flight_read(const json_t *entry)
{
	struct in_flight found = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(reasons); i++) {
		int64_t commands = param_number(entry, reasons[i].commands, 0);
		double oldest = (double)param_number(entry, reasons[i].oldest, 0) / SECOND;

		found.commands += commands;
		if (commands > 0 && (!found.reason || oldest > found.oldest))
			found = (struct in_flight){ found.commands, oldest, reasons[i].reason,
						    reasons[i].remedy };
	}
	return found;
}
