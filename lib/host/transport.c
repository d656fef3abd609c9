/* The table of transports. */
#include "host/transport.h"

#include <errno.h>

#include "util/feature.h"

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

uint32_t host_in_capsule_size(const struct nvme_identify_controller *identify)
{
	uint64_t capsule = (uint64_t)from_le32(identify->ioccsz) * NVME_CAPSULE_UNIT;

	if (capsule < sizeof(struct nvme_command) || from_le16(identify->icdoff) != 0)
		return 0;
	return MIN(capsule - sizeof(struct nvme_command), UINT32_MAX);
}
