/* For LD_PRELOAD: a provider library that cannot do all that its device reports. */
#include "shim.h"

#define MOST_SENDS 200
#define BROADCOM 0x14e4

static int (*real_post_send)(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **refused);

/* Like bnxt_re before rdma-core 47: what comes before a Send With Invalidate is posted. */
static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **refused)
{
	for (; work; work = work->next) {
		struct ibv_send_wr alone = *work;

		alone.next = NULL;

		int result =
			work->opcode == IBV_WR_SEND_WITH_INV ? EINVAL : real_post_send(qp, &alone, refused);

		if (result != 0) {
			*refused = work;
			return result;
		}
	}
	return 0;
}

EXPORTED struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = REAL(ibv_open_device)(device);

	if (context) {
		real_post_send = context->ops.post_send;
		context->ops.post_send = post_send;
		context->ops.alloc_mw = NULL;
	}
	return context;
}

EXPORTED struct ibv_srq *ibv_create_srq(struct ibv_pd *pd, struct ibv_srq_init_attr *srq_init_attr)
{
	errno = EOPNOTSUPP;
	return NULL;
}

/* Like mlx5, whose max_qp_wr is out of reach with several pieces in a work request. */
EXPORTED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	if (qp_init_attr->cap.max_send_wr <= MOST_SENDS)
		return REAL(ibv_create_qp)(pd, qp_init_attr);
	errno = EINVAL;
	return NULL;
}

/* Broadcom's, whose library has no memory windows either. */
EXPORTED int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	int result = REAL(ibv_query_device)(context, device_attr);

	device_attr->vendor_id = BROADCOM;
	return result;
}

/* As after the removal of a hardware device. */
EXPORTED int ibv_destroy_cq(struct ibv_cq *cq)
{
	return EIO;
}

/* No tool shows this attribute. */
EXPORTED int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	if (attr_mask & IBV_QP_MIN_RNR_TIMER)
		fprintf(stderr, "min_rnr_timer is %u\n", attr->min_rnr_timer);
	return REAL(ibv_modify_qp)(qp, attr, attr_mask);
}
