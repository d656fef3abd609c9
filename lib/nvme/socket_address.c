/* Between transport addresses and socket addresses. */
#include "nvme/socket_address.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "util/text.h"

int socket_address_from_nvme(union socket_address *socket_address, const struct nvme_address *address,
			     struct error *error)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM };
	struct addrinfo *found;
	uint64_t port;

	if (address->adrfam == NVME_ADRFAM_IPV4)
		hints.ai_family = AF_INET;
	else if (address->adrfam == NVME_ADRFAM_IPV6)
		hints.ai_family = AF_INET6;
	else if (address->adrfam != NVME_ADRFAM_NONE)
		return error_set(error, -EINVAL, "adrfam %s is not supported; use IPv4 or IPv6",
				 nvme_adrfam_name(address->adrfam));
	if (!text_to_number(address->trsvcid, UINT16_MAX, &port))
		return error_set(error, -EINVAL, "trsvcid '%s' is not a port number", address->trsvcid);

	int result = getaddrinfo(address->traddr, NULL, &hints, &found);

	if (result == EAI_MEMORY)
		return error_set_errno(error, -ENOMEM, "cannot read traddr '%s'", address->traddr);
	if (result != 0)
		return error_set(error, -EINVAL, "traddr '%s' is not a numeric %s address", address->traddr,
				 hints.ai_family ? nvme_adrfam_name(address->adrfam) : "IP");

	memset(socket_address, 0, sizeof(*socket_address));
	memcpy(socket_address, found->ai_addr, MIN(found->ai_addrlen, sizeof(*socket_address)));
	freeaddrinfo(found);
	/* Both families keep the port in the same place. */
	socket_address->ipv4.sin_port = htons((uint16_t)port);
	return 0;
}

void socket_address_to_nvme(const union socket_address *socket_address, enum nvme_trtype trtype,
			    struct nvme_address *address)
{
	*address = (struct nvme_address){
		.trtype = trtype,
		.adrfam = socket_address->any.sa_family == AF_INET6 ? NVME_ADRFAM_IPV6 : NVME_ADRFAM_IPV4,
	};
	getnameinfo(&socket_address->any, socket_address_length(socket_address), address->traddr,
		    sizeof(address->traddr), address->trsvcid, sizeof(address->trsvcid),
		    NI_NUMERICHOST | NI_NUMERICSERV);
}

socklen_t socket_address_length(const union socket_address *socket_address)
{
	return socket_address->any.sa_family == AF_INET6 ? sizeof(socket_address->ipv6)
							 : sizeof(socket_address->ipv4);
}

bool socket_address_is_wildcard(const union socket_address *socket_address)
{
	if (socket_address->any.sa_family == AF_INET6)
		return IN6_IS_ADDR_UNSPECIFIED(&socket_address->ipv6.sin6_addr);
	return socket_address->ipv4.sin_addr.s_addr == htonl(INADDR_ANY);
}
