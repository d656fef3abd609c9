/* The Fence command, and the bytes of Identify that prove the end of an earlier process's writes. */
#include "nvmf/command/fence.h"

#include <string.h>

#include "nvme/identify.h"
#include "nvmf/access.h"
#include "nvmf/namespace.h"
#include "util/text.h"

static bool is_same_host(const struct controller *a, const struct controller *b)
{
	return strcmp(a->hostnqn, b->hostnqn) == 0 && uuid_equal(&a->hostid, &b->hostid);
}

/* Closing a controller raises the host's fence, so the answer need not wait for a backend. */
enum nvme_status admin_fence(struct request *request)
{
	struct controller *own = request->queue->controller;
	uint32_t cntlid = from_le32(request->command.cdw10);

	if (cntlid > UINT16_MAX)
		return REQUEST_BAD_FIELD(request, cdw10);

	struct controller *old = controller_find(own->subsystem, (uint16_t)cntlid);

	/* An ID is given out again only when its last controller is gone. */
	if (old && old != own && is_same_host(old, own))
		controller_close(old, false, LOG_LEVEL_NOTICE,
				 "the host has replaced it with another controller");
	return NVME_STATUS_SUCCESS;
}

/* Zero if the kernel does not tell. Hosts get a hash of it, which is good for nothing else. */
static struct uuid boot_id(void)
{
	static struct uuid known;
	char text[2 * UUID_TEXT_SIZE];

	if (uuid_is_zero(&known) &&
	    text_read_line(text, sizeof(text), "/proc/sys/kernel/random/boot_id") == 0 && text[0])
		known = uuid_derive(text, strlen(text));
	return known;
}

void admin_identify_fence(struct request *request)
{
	const struct nvme_command *command = &request->command;

	assert(request->iov[0].iov_len >= NVME_IDENTIFY_SIZE);
	if (command->identify.cns == NVME_CNS_CONTROLLER) {
		struct nvme_identify_controller *data = request->iov[0].iov_base;
		struct uuid boot = boot_id();

		memcpy(data->vs + offsetof(struct nvme_instance, boot_id), boot.bytes, sizeof(boot.bytes));
	} else if (command->identify.cns == NVME_CNS_NAMESPACE) {
		struct nvme_identify_namespace *data = request->iov[0].iov_base;
		const struct namespace *ns =
			access_find(request->queue->controller, from_le32(command->nsid));

		if (ns && !ns->bdev->is_remote)
			data->vs[0] = NVME_INSTANCE_EXCLUSIVE;
	}
}
