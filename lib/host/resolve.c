/* Name lookup. */
#include "host/resolve.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>

static int look_up(union socket_address *address, int family, const char *host, const char *port,
		   struct error *error)
{
	struct addrinfo hints = { .ai_flags = AI_NUMERICSERV | AI_PASSIVE,
				  .ai_family = family,
				  .ai_socktype = SOCK_STREAM };
	struct addrinfo *list;
	int result = getaddrinfo(host[0] ? host : NULL, port[0] ? port : "0", &hints, &list);

	if (result == EAI_MEMORY)
		return error_set_errno(error, -ENOMEM, "cannot look up \"%s\"", host);
	if (result != 0 || !list)
		return error_set(error, -EHOSTUNREACH, "cannot look up \"%s\", port \"%s\": %s", host, port,
				 gai_strerror(result));

	/* Only one address is tried, and targets listen on IPv4 unless told otherwise. */
	const struct addrinfo *choice = list;

	for (const struct addrinfo *entry = list; entry && choice->ai_family != AF_INET;
	     entry = entry->ai_next) {
		if (entry->ai_family == AF_INET)
			choice = entry;
	}
	memcpy(address, choice->ai_addr, MIN(choice->ai_addrlen, sizeof(*address)));
	freeaddrinfo(list);
	return 0;
}

int host_resolve(struct host_addresses *addresses, const struct nvme_transport_id *id, struct error *error)
{
	int family = id->address.adrfam == NVME_ADRFAM_IPV4   ? AF_INET
		     : id->address.adrfam == NVME_ADRFAM_IPV6 ? AF_INET6
							      : AF_UNSPEC;

	memset(addresses, 0, sizeof(*addresses));
	if (look_up(&addresses->target, family, id->address.traddr, id->address.trsvcid, error) < 0)
		return error->code;
	if ((id->hostaddr[0] || id->hostsvcid[0]) &&
	    look_up(&addresses->source, addresses->target.any.sa_family, id->hostaddr, id->hostsvcid, error) <
		    0)
		return error_prefix(error, "hostaddr");
	return 0;
}
