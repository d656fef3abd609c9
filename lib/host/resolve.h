/* The socket addresses of a TCP or RDMA path. */
#pragma once

#include "nvme/socket_address.h"
#include "nvme/transport_id.h"

struct host_addresses {
	union socket_address target;
	union socket_address source; /* Its family is AF_UNSPEC unless hostaddr or hostsvcid is given. */
};

/* Blocks if an address is a host name. */
int host_resolve(struct host_addresses *addresses, const struct nvme_transport_id *id, struct error *error);
