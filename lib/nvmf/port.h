/* The addresses on which the target takes connections. On the control thread. */
#pragma once

#include "nvmf/transport.h"

/* Binds the address if no listener has it yet. */
int port_get(const struct nvme_address *address, bool is_secure, struct port **result, struct error *error);

/* With its last listener a port stops listening, and closes what connections are left. */
void port_put(struct port *port);
void port_free_if_unused(struct port *port);

/* In any spelling. NULL if the target does not listen there. */
struct port *port_find(const struct nvme_address *address);

/* Of struct port: those that have a listener. */
const struct list *target_ports(void);

bool ports_are_gone(void);
