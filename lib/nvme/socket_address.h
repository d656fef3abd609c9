/* Between transport addresses and socket addresses, without any lookup. */
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "nvme/address.h"

union socket_address {
	struct sockaddr any;
	struct sockaddr_in ipv4;
	struct sockaddr_in6 ipv6;
};

/* -EINVAL unless the address and the port are numeric, and of `adrfam` if that is set. */
int socket_address_from_nvme(union socket_address *socket_address, const struct nvme_address *address,
			     struct error *error);
void socket_address_to_nvme(const union socket_address *socket_address, enum nvme_trtype trtype,
			    struct nvme_address *address);

socklen_t socket_address_length(const union socket_address *socket_address);

/* Whether it is 0.0.0.0 or ::. */
bool socket_address_is_wildcard(const union socket_address *socket_address);
