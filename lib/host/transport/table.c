/* The table of transports. */
#include "host/transport/table.h"

#include <errno.h>

#include "host/transport/tcp.h"
#include "util/feature.h"

#if BUILT_WITH_PCIE
#include "host/transport/pcie.h"
#endif
#if BUILT_WITH_RDMA
#include "host/transport/rdma.h"
#endif

static const struct {
	enum nvme_trtype type;
	const struct host_transport *transport;
} transports[] = {
	{ NVME_TRTYPE_TCP, &host_tcp_transport },
#if BUILT_WITH_PCIE
	{ NVME_TRTYPE_PCIE, &host_pcie_transport },
#endif
#if BUILT_WITH_RDMA
	{ NVME_TRTYPE_RDMA, &host_rdma_transport },
#endif
};

const struct host_transport *host_transport_find(enum nvme_trtype type, struct error *error)
{
	for (size_t i = 0; i < ARRAY_SIZE(transports); i++) {
		if (transports[i].type == type)
			return transports[i].transport;
	}
	error_format(error, -EPROTONOSUPPORT, "%s", type == NVME_TRTYPE_PCIE ? MISSING_PCIE : MISSING_RDMA);
	return NULL;
}
