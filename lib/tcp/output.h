/* A PDU on its way to the socket. */
#pragma once

#include "nvme/tcp.h"
#include "util/iov.h"
#include "util/list.h"

/* One queued PDU, embedded in its request. A zeroed one is not queued. */
struct tcp_output {
	struct list link;
	const struct nvme_tcp_header *header;
	struct iov_cursor data;
	uint32_t data_length;
	le32 header_digest;
	le32 data_digest;
};

static inline bool tcp_output_is_queued(const struct tcp_output *output)
{
	return list_is_linked(&output->link);
}
