/*
 * For LD_PRELOAD: a target whose RDMA READ goes astray. It prints the address and key of each transfer. If
 * the file STRAY holds "ADDRESS KEY", the next READ goes there and the file is deleted. If the file
 * UNFILLED exists, RDMA WRITEs carry no data.
 */
#include <inttypes.h>

#include "shim.h"

static int (*real_post_send)(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **refused);

static void redirect(struct ibv_send_wr *work)
{
	const char *path = getenv("STRAY");
	FILE *file = path ? fopen(path, "r") : NULL;
	char line[64];
	char *rest;

	if (!file)
		return;
	if (!fgets(line, sizeof(line), file))
		abort();
	fclose(file);
	unlink(path);
	work->wr.rdma.remote_addr = strtoull(line, &rest, 10);
	work->wr.rdma.rkey = (uint32_t)strtoul(rest, NULL, 10);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **refused)
{
	for (struct ibv_send_wr *next = work; next; next = next->next) {
		if (next->opcode == IBV_WR_RDMA_READ)
			redirect(next);
		if (next->opcode == IBV_WR_RDMA_WRITE && file_exists("UNFILLED"))
			next->num_sge = 0;
		if (next->opcode == IBV_WR_RDMA_READ || next->opcode == IBV_WR_RDMA_WRITE)
			fprintf(stderr, "transfer of %u bytes: %" PRIu64 " %u\n", next->sg_list->length,
				next->wr.rdma.remote_addr, next->wr.rdma.rkey);
	}
	return real_post_send(qp, work, refused);
}

EXPORTED struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = REAL(ibv_open_device)(device);

	if (context) {
		real_post_send = context->ops.post_send;
		context->ops.post_send = post_send;
	}
	return context;
}
