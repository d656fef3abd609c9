/* The tables of the methods that belong to no module. */
#include "control/methods/methods.h"

#include "control/methods/accept.h"
#include "control/methods/bdev.h"
#include "control/methods/examine.h"
#include "control/methods/framework.h"
#include "control/methods/histogram.h"
#include "control/methods/host.h"
#include "control/methods/iostat.h"
#include "control/methods/keyring.h"
#include "control/methods/listener.h"
#include "control/methods/mdns.h"
#include "control/methods/namespace.h"
#include "control/methods/next_start.h"
#include "control/methods/notify.h"
#include "control/methods/objects.h"
#include "control/methods/observation.h"
#include "control/methods/qos.h"
#include "control/methods/referral.h"
#include "control/methods/scheduler.h"
#include "control/methods/setting.h"
#include "control/methods/stats.h"
#include "control/methods/subsystem.h"
#include "control/methods/subsystem_listing.h"
#include "control/methods/transport.h"
#include "control/registry.h"
#include "control/upgrade/upgrade.h"

static const struct handler *const handler_tables[] = {
	bdev_handlers,
	examine_handlers,
	upgrade_handlers,
	accept_handlers,
	qos_handlers,
	histogram_handlers,
	notify_handlers,
	scheduler_handlers,
	objects_handlers,
	mdns_handlers,
	framework_handlers,
	host_handlers,
	keyring_handlers,
	listener_handlers,
	namespace_handlers,
	next_start_handlers,
	observation_handlers,
	referral_handlers,
	setting_handlers,
	iostat_handlers,
	stats_handlers,
	subsystem_handlers,
	subsystem_listing_handlers,
	transport_handlers,
	NULL,
};

int methods_register(struct error *error)
{
	for (size_t i = 0; handler_tables[i]; i++) {
		if (registry_add(handler_tables[i], NULL, error) < 0)
			return error->code;
	}
	return 0;
}
