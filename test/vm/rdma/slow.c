/*
 * For LD_PRELOAD: a device that takes its time. While the file HOLD_SENDS exists, no send completes, as when
 * the peer has yet to acknowledge it. While HOLD_FIRMWARE exists, stopping a queue pair does not return.
 * It serves one completion queue.
 */
#include "shim.h"

#define MOST_HELD 1024

static int (*real_poll_cq)(struct ibv_cq *cq, int count, struct ibv_wc *completions);
static int (*real_post_send)(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **refused);
static struct ibv_wc held[MOST_HELD];
static unsigned int first_held;
static unsigned int end_of_held;

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *completions)
{
	int polled = real_poll_cq(cq, count, completions);
	int kept = 0;

	for (int i = 0; i < polled; i++) {
		if (completions[i].status == IBV_WC_SUCCESS && completions[i].opcode == IBV_WC_SEND)
			held[end_of_held++ % MOST_HELD] = completions[i];
		else
			completions[kept++] = completions[i];
	}
	while (kept < count && first_held != end_of_held && !file_exists("HOLD_SENDS"))
		completions[kept++] = held[first_held++ % MOST_HELD];
	return kept;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **refused)
{
	unsigned int responses = 0;

	for (const struct ibv_send_wr *next = work; next; next = next->next) {
		responses += next->opcode == IBV_WR_SEND;
		if (next->send_flags & IBV_SEND_SIGNALED) {
			fprintf(stderr, "one completion for %u responses\n", responses);
			responses = 0;
		}
	}
	return real_post_send(qp, work, refused);
}

EXPORTED struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = REAL(ibv_open_device)(device);

	if (context) {
		real_poll_cq = context->ops.poll_cq;
		real_post_send = context->ops.post_send;
		context->ops.poll_cq = poll_cq;
		context->ops.post_send = post_send;
	}
	return context;
}

EXPORTED int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	if (attr->qp_state == IBV_QPS_RTS)
		fprintf(stderr, "firmware starts a queue pair\n");
	if (attr->qp_state == IBV_QPS_ERR) {
		fprintf(stderr, "firmware stops a queue pair\n");
		while (file_exists("HOLD_FIRMWARE"))
			usleep(10000);
	}
	return REAL(ibv_modify_qp)(qp, attr, attr_mask);
}
