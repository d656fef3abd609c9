/* Who is connected. For the control thread: see target.h. */
#pragma once

#include "target/subsystem.h"
#include "util/uuid.h"

struct controller {
	struct list link;
	uint16_t cntlid;
	char hostnqn[NVME_NQN_SIZE];
	struct uuid hostid;
	unsigned int io_queue_count;
	struct list queues; /* struct queue_info, the admin queue first */
};

struct queue_info {
	struct list link;
	uint16_t qid;
	bool is_closing;
	struct reactor *reactor;
	struct nvme_address local;
	struct nvme_address peer;
};
