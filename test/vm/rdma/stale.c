/* For LD_PRELOAD: the target's first STALE_REJECTIONS answers become rejections of a stale connection. */
#include <rdma/rdma_cma.h>

#include "shim.h"

#define REJECTED_AS_STALE 10

EXPORTED int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event)
{
	static unsigned long rejections;
	const char *wanted = getenv("STALE_REJECTIONS");
	int result = ((__typeof__(&rdma_get_cm_event))dlsym(RTLD_NEXT, "rdma_get_cm_event"))(channel, event);

	if (result == 0 && (*event)->event == RDMA_CM_EVENT_CONNECT_RESPONSE && wanted &&
	    rejections < strtoul(wanted, NULL, 10)) {
		rejections++;
		fprintf(stderr, "rejected as stale\n");
		(*event)->event = RDMA_CM_EVENT_REJECTED;
		(*event)->status = REJECTED_AS_STALE;
	}
	return result;
}
