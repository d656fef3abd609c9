/*
 * For LD_PRELOAD: a device like Chelsio's. It is iWARP, never reports the last receive of a queue pair, and
 * does not survive a poll while one of that completion queue's pairs is being destroyed.
 */
#include "shim.h"

#define DESTROYING_MICROSECONDS 100000

static int (*real_poll_cq)(struct ibv_cq *cq, int count, struct ibv_wc *completions);
static struct ibv_cq *_Atomic destroying;

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *completions)
{
	if (cq == destroying) {
		fprintf(stderr, "a poll has met a queue pair that is being destroyed\n");
		abort();
	}
	return real_poll_cq(cq, count, completions);
}

EXPORTED struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = REAL(ibv_open_device)(device);

	device->transport_type = IBV_TRANSPORT_IWARP;
	if (context) {
		real_poll_cq = context->ops.poll_cq;
		context->ops.poll_cq = poll_cq;
	}
	return context;
}

EXPORTED int ibv_destroy_qp(struct ibv_qp *qp)
{
	destroying = qp->recv_cq;
	usleep(DESTROYING_MICROSECONDS);

	int result = REAL(ibv_destroy_qp)(qp);

	destroying = NULL;
	return result;
}

EXPORTED int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event)
{
	int result = REAL(ibv_get_async_event)(context, event);

	if (result != 0 || event->event_type != IBV_EVENT_QP_LAST_WQE_REACHED)
		return result;
	ibv_ack_async_event(event);
	errno = EAGAIN;
	return -1;
}
