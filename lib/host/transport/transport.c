/* Helpers for the transports. */
#include "host/transport/transport.h"

uint32_t host_in_capsule_size(const struct nvme_identify_controller *identify)
{
	uint64_t capsule = (uint64_t)from_le32(identify->ioccsz) * NVME_CAPSULE_UNIT;

	if (capsule < sizeof(struct nvme_command) || from_le16(identify->icdoff) != 0)
		return 0;
	return MIN(capsule - sizeof(struct nvme_command), UINT32_MAX);
}
