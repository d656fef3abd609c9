/* One object says that they are announced. Avahi may come and go; the object is never pending for that. */
#include "control/methods/mdns.h"

#include <stdlib.h>
#include <string.h>

#include "control/avahi.h"
#include "control/call.h"
#include "control/phase.h"
#include "control/result.h"
#include "nvmf/subsystem.h"
#include "nvmf/transport.h"
#include "reactor/runtime.h"
#include "util/feature.h"

#define RETRY_INTERVAL (1 * SECOND)

static struct {
	bool is_on;
	struct timer update;
	struct error failure; /* Of the last update, unless its code is 0. */
} mdns;

/* A host on another machine would dial its own loopback interface, and the records cannot ask for TLS. */
static const struct listener *next_announced(const struct listener *listener)
{
	const struct subsystem *discovery = mdns.is_on ? subsystem_find(NVME_DISCOVERY_NQN) : NULL;

	if (!discovery)
		return NULL;
	do
		listener = listener ? list_next(&discovery->listeners, listener, struct listener, link)
				    : list_first(&discovery->listeners, struct listener, link);
	while (listener && (listener->address.trtype != NVME_TRTYPE_TCP || listener->port->is_secure ||
			    nvme_traddr_is_loopback(listener->address.traddr)));
	return listener;
}

static int announce(struct error *error)
{
	size_t count = 0;

	for (const struct listener *listener = NULL; (listener = next_announced(listener));)
		count++;

	union socket_address *addresses = calloc(count + 1, sizeof(*addresses));

	if (!addresses)
		return error_set_errno(error, -ENOMEM, "cannot update mDNS");
	count = 0;
	for (const struct listener *listener = NULL; (listener = next_announced(listener));) {
		if (socket_address_from_nvme(&addresses[count++], &listener->address, error) < 0) {
			free(addresses);
			return error->code;
		}
	}
	if (BUILT_WITH_MDNS)
		return avahi_announce(addresses, count, error);
	free(addresses);
	return 0;
}

static void update(struct timer *timer)
{
	if (phase_state() == DAEMON_STOPPING || announce(&mdns.failure) == 0)
		mdns.failure.code = 0;
	else
		reactor_start_timer(runtime_control(), timer, RETRY_INTERVAL, update);
}

static void schedule_update(void)
{
	reactor_start_timer(runtime_control(), &mdns.update, 1, update);
}

void mdns_listeners_changed(const char *nqn)
{
	if (mdns.is_on && strcmp(nqn, NVME_DISCOVERY_NQN) == 0)
		schedule_update();
}

static int make_key(struct call *call)
{
	return call_set_key(call, "mdns\tdiscovery");
}

static int check_publish(struct call *call)
{
	if (!BUILT_WITH_MDNS)
		return error_set(&call->error, -ENOTSUP, MISSING_MDNS);
	return call->exists ? CALL_NO_CHANGE : 0;
}

static int publish(struct call *call)
{
	if (!BUILT_WITH_MDNS)
		return error_set(&call->error, -ENOTSUP, MISSING_MDNS);
	mdns.is_on = true;
	schedule_update();
	return 0;
}

static int stop(struct call *call)
{
	mdns.is_on = false;
	schedule_update();
	return 0;
}

static int get_mdns(struct call *call)
{
	static const char *const states[] = { "failed", "announcing", "announced" };
	char text[NVME_ADDRESS_TEXT_SIZE];
	struct error error = mdns.failure;
	json_t *addresses = json_array();
	int state = error.code;

	for (const struct listener *listener = NULL; (listener = next_announced(listener));)
		json_array_append_new(addresses, json_string(nvme_address_format(&listener->address, text)));
	if (mdns.is_on && !next_announced(NULL))
		state = error_set(&error, -ENOENT,
				  "mDNS announces nothing: the discovery subsystem has no TCP listener "
				  "without TLS that another machine could reach");
	else if (BUILT_WITH_MDNS && mdns.is_on && state == 0 && !timer_is_running(&mdns.update))
		state = avahi_state(&error);
	return call_return(call,
			   json_pack("{s:s, s:o, s:s*}", "state",
				     mdns.is_on ? states[MAX(state, -1) + 1] : "off", "addresses", addresses,
				     "cause", mdns.is_on && state < 0 ? error.message : NULL));
}

static const struct object_kind kind = { "nvmf", STAGE_REFERRAL, .make_key = make_key, .destroy = stop };

const struct handler mdns_handlers[] = {
	{ "nvmf_publish_mdns_prr", EFFECT_CREATE, &kind, .check = check_publish, .run = publish },
	{ "nvmf_stop_mdns_prr", EFFECT_DELETE, &kind, .may_be_absent = true },
	{ "heddle_get_mdns", .run = get_mdns },
	{ 0 },
};
