/* The table of transports. */
#include "host/transport.h"

static const struct {
	enum nvme_trtype type;
	const struct host_transport *transport;
} transports[] = {
	{ NVME_TRTYPE_TCP, &host_tcp_transport },
	{ NVME_TRTYPE_PCIE, &host_pcie_transport },
};

const struct host_transport *host_transport_find(enum nvme_trtype type)
{
	for (size_t i = 0; i < ARRAY_SIZE(transports); i++) {
		if (transports[i].type == type)
			return transports[i].transport;
	}
	return NULL;
}
