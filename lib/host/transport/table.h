/* The transports that this build has. */
#pragma once

#include "host/transport/transport.h"

/* Returns NULL, with an error, if the build has left the transport out. */
const struct host_transport *host_transport_find(enum nvme_trtype type, struct error *error);
