/* Listeners: a subsystem on a port, with an ANA state for each group. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "nvmf/access.h"
#include "nvmf/controller.h"
#include "nvmf/discovery.h"
#include "nvmf/port.h"
#include "util/text.h"

struct listener *subsystem_listener_on(const struct subsystem *subsystem, const struct port *port)
{
	list_for_each(struct listener, listener, &subsystem->listeners, link) {
		if (listener->port == port)
			return listener;
	}
	return NULL;
}

struct listener *subsystem_find_listener(const struct subsystem *subsystem,
					 const struct nvme_address *address)
{
	return subsystem_listener_on(subsystem, port_find(address));
}

void listener_free(struct listener *listener)
{
	free(listener->ana_states);
	free(listener);
}

static struct listener *allocate(struct subsystem *subsystem, enum nvme_ana_state ana_state)
{
	struct listener *listener = calloc(1, sizeof(*listener));

	if (!listener || !subsystem->options.ana_reporting)
		return listener;
	listener->ana_states = malloc(subsystem->options.max_namespaces);
	if (!listener->ana_states) {
		free(listener);
		return NULL;
	}
	memset(listener->ana_states, ana_state, subsystem->options.max_namespaces);
	return listener;
}

/* Linux reads the log with one command, and turns ANA off if it cannot. */
static void warn_of_long_ana_log(const struct listener *listener)
{
	const struct subsystem *subsystem = listener->subsystem;
	size_t size = sizeof(struct nvme_log_ana) +
		      subsystem->options.max_namespaces * (sizeof(struct nvme_ana_group) + sizeof(le32));

	if (listener->ana_states && size > listener->port->transport->options.max_io_size)
		log_warning("the ANA log of %s, %zu bytes, is longer than max_io_size, so Linux hosts "
			    "will ignore ANA; lower max_namespaces",
			    subsystem->nqn, size);
}

static int refuse_without_ana(const struct subsystem *subsystem, struct error *error)
{
	return error_set(error, -EINVAL, "subsystem %s has no ANA states; create it with ana_reporting",
			 subsystem->nqn);
}

int subsystem_add_listener(struct subsystem *subsystem, const struct nvme_address *address,
			   enum nvme_ana_state ana_state, bool is_secure, struct error *error)
{
	char text[NVME_ADDRESS_TEXT_SIZE];

	if (subsystem_find_listener(subsystem, address))
		return error_set(error, -EEXIST, "subsystem %s already listens on %s", subsystem->nqn,
				 nvme_address_format(address, text));
	if (ana_state != NVME_ANA_OPTIMIZED && !subsystem->options.ana_reporting)
		return refuse_without_ana(subsystem, error);

	struct listener *listener = allocate(subsystem, ana_state);

	if (!listener)
		return error_set_errno(error, -ENOMEM, "cannot add a listener to %s", subsystem->nqn);
	if (port_get(address, is_secure, &listener->port, error) < 0) {
		listener_free(listener);
		return error->code;
	}
	listener->subsystem = subsystem;
	listener->address = *address;
	listener->address.adrfam = listener->port->address.adrfam;
	text_copy(listener->address.trsvcid, sizeof(listener->address.trsvcid),
		  listener->port->address.trsvcid);
	list_append(&subsystem->listeners, &listener->link);
	warn_of_long_ana_log(listener);
	discovery_subsystem_changed(subsystem);
	return 0;
}

int subsystem_remove_listener(struct subsystem *subsystem, const struct nvme_address *address, done_fn *done,
			      void *context, struct error *error)
{
	struct listener *listener = subsystem_find_listener(subsystem, address);
	char text[NVME_ADDRESS_TEXT_SIZE];

	if (!listener)
		return error_set(error, -ENOENT, "subsystem %s does not listen on %s", subsystem->nqn,
				 nvme_address_format(address, text));
	listener->removal = (struct removal){ .listener = listener, .done = done, .context = context };
	subsystem_disconnect(subsystem, &listener->removal);
	discovery_subsystem_changed(subsystem);
	list_remove(&listener->link);
	port_put(listener->port);
	return 0;
}

enum nvme_ana_state listener_ana_state(const struct listener *listener, uint32_t group)
{
	return listener && listener->ana_states ? listener->ana_states[group - 1] : NVME_ANA_OPTIMIZED;
}

int listener_set_ana_state(struct listener *listener, uint32_t group, enum nvme_ana_state state,
			   struct error *error)
{
	struct subsystem *subsystem = listener->subsystem;
	uint32_t groups = subsystem->options.max_namespaces;
	bool changed = false;

	if (!listener->ana_states)
		return refuse_without_ana(subsystem, error);
	if (group > groups)
		return error_set(error, -EINVAL, "subsystem %s has no ANA group %u; its highest is %u",
				 subsystem->nqn, group, groups);
	for (uint32_t i = group ? group - 1 : 0; i < (group ? group : groups); i++) {
		changed |= listener->ana_states[i] != state;
		listener->ana_states[i] = (uint8_t)state;
	}
	list_for_each(struct controller, controller, &subsystem->controllers, link) {
		if (changed && controller->listener == listener) {
			access_update_controller(controller);
			event_ana_changed(controller);
		}
	}
	return 0;
}
