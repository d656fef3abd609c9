/* Ports: shared by listeners, bound at once, and opened when the configuration is whole. */
#include "nvmf/port.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "nvmf/queue.h"

static struct {
	struct list bound;
	unsigned int count; /* With those whose queues are still closing. */
	uint16_t last_id;
	bool may_open;
} ports = { .bound = LIST_INITIALIZER(ports.bound) };

static struct port *find_exact(const struct nvme_address *address)
{
	list_for_each(struct port, port, &ports.bound, link) {
		if (nvme_address_equal(&port->address, address))
			return port;
	}
	return NULL;
}

struct port *port_find(const struct nvme_address *address)
{
	union socket_address socket_address;
	struct nvme_address canonical;
	/* This needs no memory, so a removal cannot miss its port. */
	struct port *port = find_exact(address);
	struct error ignored;

	if (port || socket_address_from_nvme(&socket_address, address, &ignored) < 0)
		return port;
	socket_address_to_nvme(&socket_address, address->trtype, &canonical);
	return find_exact(&canonical);
}

int port_explain_errno(struct error *error, int code)
{
	const char *remedy = "";
	char text[128];

	if (code == -EADDRINUSE)
		remedy = "; another program has this port, or this target has it on an overlapping address";
	else if (code == -EADDRNOTAVAIL)
		remedy = "; no interface of this machine has this address";
	else if (code == -EACCES)
		remedy = "; a port below 1024 needs CAP_NET_BIND_SERVICE";
	return error_set(error, code, "%s%s", strerror_r(-code, text, sizeof(text)), remedy);
}

static int explain(const struct nvme_address *address, struct error *error)
{
	char text[NVME_ADDRESS_TEXT_SIZE];

	return error_prefix(error, "cannot listen on %s", nvme_address_format(address, text));
}

static int open_port(struct port *port, struct error *error)
{
	char text[NVME_ADDRESS_TEXT_SIZE];

	if (port->transport->ops->listen(port, error) < 0)
		return explain(&port->address, error);
	port->is_open = true;
	log_notice("listening on %s", nvme_address_format(&port->address, text));
	return 0;
}

int target_open_ports(struct error *error)
{
	int result = 0;

	ports.may_open = true;
	list_for_each(struct port, port, &ports.bound, link) {
		if (!port->is_open && open_port(port, error) < 0)
			result = error->code;
	}
	return result;
}

static int bind_port(struct port *port, const struct nvme_address *address, struct error *error)
{
	union socket_address socket_address;

	if (port->is_secure && address->trtype != NVME_TRTYPE_TCP)
		return error_set(error, -EINVAL, "only TCP has secure_channel");
	port->transport = transport_find(address->trtype);
	if (!port->transport)
		return error_set(error, -ENODEV,
				 "there is no %s transport; make it with nvmf_create_transport",
				 nvme_trtype_name(address->trtype));
	if (socket_address_from_nvme(&socket_address, address, error) < 0 ||
	    port->transport->ops->bind(port, &socket_address, error) < 0)
		return error->code;
	socket_address_to_nvme(&socket_address, address->trtype, &port->address);
	port->is_wildcard = socket_address_is_wildcard(&socket_address);
	return 0;
}

int port_get(const struct nvme_address *address, bool is_secure, struct port **result, struct error *error)
{
	struct port *port = port_find(address);

	if (port && port->is_secure != is_secure) {
		error_format(error, -EINVAL,
			     "its other listeners differ in secure_channel; use another port");
		return explain(address, error);
	}
	if (port) {
		port->listeners++;
		*result = port;
		return 0;
	}
	port = calloc(1, sizeof(*port));
	if (!port)
		return error_set_errno(error, -ENOMEM, "cannot make a port");
	port->is_secure = is_secure;
	if (bind_port(port, address, error) < 0) {
		free(port);
		return explain(address, error);
	}
	list_init(&port->queues);
	list_append(&ports.bound, &port->link);
	ports.count++;
	port->transport->ports++;
	port->id = ++ports.last_id;
	port->listeners = 1;
	if (ports.may_open && open_port(port, error) < 0) {
		port_put(port);
		return error->code;
	}
	*result = port;
	return 0;
}

void port_put(struct port *port)
{
	assert(port->listeners > 0);
	if (--port->listeners > 0)
		return;
	list_remove(&port->link);
	port->transport->ops->unbind(port);
	list_for_each(struct queue, queue, &port->queues, port_link)
		queue_request_close(queue, true);
	port_free_if_unused(port);
}

void port_free_if_unused(struct port *port)
{
	if (port->listeners > 0 || !list_is_empty(&port->queues))
		return;
	port->transport->ports--;
	free(port);
	assert(ports.count > 0);
	ports.count--;
	target_settle();
}

const struct list *target_ports(void)
{
	return &ports.bound;
}

bool ports_are_gone(void)
{
	return ports.count == 0;
}
