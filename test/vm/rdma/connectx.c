/*
 * For LD_PRELOAD: a device that passes for a ConnectX, with ECE, thread domains and memory windows. It prints
 * what no tool shows: the settings of each queue pair that reaches RTS, and each window that is bound.
 */
#include <inttypes.h>

#include "shim.h"

#define VENDOR 0x15b3
#define MOST_QUEUE_PAIRS 1024

/* As on mlx5, what is asked for takes effect with the next change of state. */
static struct ece {
	bool is_asked;
	uint32_t asked;
	uint32_t options;
} eces[MOST_QUEUE_PAIRS];

struct parent_domain {
	struct ibv_pd pd; /* Its context is `parent_mark`. */
	struct ibv_pd *real;
};

static struct ibv_context parent_mark;
static struct ibv_mw *(*real_alloc_mw)(struct ibv_pd *pd, enum ibv_mw_type type);
static int (*real_post_send)(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **refused);

static uint32_t supported_options(void)
{
	const char *text = getenv("ECE_OPTIONS");

	return text ? (uint32_t)strtoul(text, NULL, 0) : 0;
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attributes)
{
	struct ibv_td *domain = malloc(sizeof(*domain));

	if (domain)
		domain->context = context;
	fprintf(stderr, "thread domain made\n");
	return domain;
}

static int dealloc_td(struct ibv_td *domain)
{
	fprintf(stderr, "thread domain freed\n");
	free(domain);
	return 0;
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
					  struct ibv_parent_domain_init_attr *attributes)
{
	struct parent_domain *parent = attributes->td ? malloc(sizeof(*parent)) : NULL;

	if (!parent)
		return NULL;
	*parent = (struct parent_domain){ .pd.context = &parent_mark, .real = attributes->pd };
	return &parent->pd;
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
	fprintf(stderr, "window made\n");
	return real_alloc_mw(pd, type);
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *work, struct ibv_send_wr **refused)
{
	for (const struct ibv_send_wr *next = work; next; next = next->next) {
		const struct ibv_mw_bind_info *window = &next->bind_mw.bind_info;

		if (next->opcode == IBV_WR_BIND_MW)
			fprintf(stderr, "window of %" PRIu64 " bytes with access %u: %" PRIu64 " %u\n",
				window->length, window->mw_access_flags, window->addr, next->bind_mw.rkey);
	}
	return real_post_send(qp, work, refused);
}

EXPORTED int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	int result = REAL(ibv_query_device)(context, device_attr);

	device_attr->vendor_id = VENDOR;
	return result;
}

EXPORTED struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = REAL(ibv_open_device)(device);

	if (context) {
		verbs_get_ctx(context)->alloc_td = alloc_td;
		verbs_get_ctx(context)->dealloc_td = dealloc_td;
		verbs_get_ctx(context)->alloc_parent_domain = alloc_parent_domain;
		real_alloc_mw = context->ops.alloc_mw;
		context->ops.alloc_mw = alloc_mw;
		real_post_send = context->ops.post_send;
		context->ops.post_send = post_send;
	}
	return context;
}

EXPORTED int ibv_dealloc_pd(struct ibv_pd *pd)
{
	if (pd->context != &parent_mark)
		return REAL(ibv_dealloc_pd)(pd);
	free(pd);
	return 0;
}

EXPORTED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	bool has_parent = pd->context == &parent_mark;
	struct ibv_qp *qp =
		REAL(ibv_create_qp)(has_parent ? ((struct parent_domain *)pd)->real : pd, qp_init_attr);

	if (qp) {
		eces[qp->qp_num % MOST_QUEUE_PAIRS] = (struct ece){ .options = supported_options() };
		fprintf(stderr, "queue pair made %s a thread domain\n", has_parent ? "in" : "outside");
	}
	return qp;
}

/* A reactor that polls would wait for this system call. On bnxt_re its failure unmaps the ring. */
EXPORTED int ibv_resize_cq(struct ibv_cq *cq, int cqe)
{
	abort();
}

EXPORTED int ibv_query_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	*ece = (struct ibv_ece){ .vendor_id = VENDOR,
				 .options = eces[qp->qp_num % MOST_QUEUE_PAIRS].options };
	return 0;
}

EXPORTED int ibv_set_ece(struct ibv_qp *qp, struct ibv_ece *ece)
{
	if (ece->vendor_id != VENDOR || qp->state >= IBV_QPS_RTR)
		return EINVAL;
	eces[qp->qp_num % MOST_QUEUE_PAIRS] = (struct ece){ .is_asked = true, .asked = ece->options };
	return 0;
}

EXPORTED int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
	struct ece *ece = &eces[qp->qp_num % MOST_QUEUE_PAIRS];
	int result = REAL(ibv_modify_qp)(qp, attr, attr_mask);
	struct ibv_qp_attr now;

	if (ece->is_asked)
		ece->options = ece->asked & supported_options();
	if (result == 0 && attr->qp_state == IBV_QPS_RTS &&
	    ibv_query_qp(qp, &now, IBV_QP_AV | IBV_QP_TIMEOUT, &(struct ibv_qp_init_attr){ 0 }) == 0)
		fprintf(stderr, "ready to send: traffic class %u, ACK timeout %u, ECE %u\n",
			now.ah_attr.grh.traffic_class, now.timeout, ece->options);
	return result;
}
