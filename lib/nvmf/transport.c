/* The transports that have been created, and their options. */
#include "nvmf/transport.h"

#include <errno.h>

#include "nvme/identify.h"
#include "nvmf/group.h"
#include "nvmf/handover/handover.h"
#include "util/defaults.h"
#include "util/feature.h"

#define MIN_IO_SIZE 8192
#define MAX_ADMIN_QUEUE_DEPTH 4096
#define MAX_IO_QUEUES 65534

static const struct transport_ops *const transport_types[] = {
	&tcp_transport_ops,
#if BUILT_WITH_RDMA
	&rdma_transport_ops,
#endif
};

static struct list transports = LIST_INITIALIZER(transports);
static void (*all_stopped)(void);

struct transport_options transport_default_options(void)
{
	return (struct transport_options){
		.max_queue_depth = TRANSPORT_DEFAULT_MAX_QUEUE_DEPTH,
		.max_io_qpairs_per_ctrlr = TRANSPORT_DEFAULT_MAX_IO_QPAIRS,
		.in_capsule_data_size = TRANSPORT_DEFAULT_IN_CAPSULE_DATA_SIZE,
		.max_io_size = TRANSPORT_DEFAULT_MAX_IO_SIZE,
		.max_aq_depth = TRANSPORT_DEFAULT_MAX_AQ_DEPTH,
		.kas = TRANSPORT_DEFAULT_KAS,
		.min_kato = TRANSPORT_DEFAULT_MIN_KATO,
		.c2h_success = TRANSPORT_DEFAULT_C2H_SUCCESS,
		.max_srq_depth = TRANSPORT_DEFAULT_MAX_SRQ_DEPTH,
		.acceptor_backlog = TRANSPORT_DEFAULT_ACCEPTOR_BACKLOG,
	};
}

const struct list *target_transports(void)
{
	return &transports;
}

struct transport *transport_find(enum nvme_trtype trtype)
{
	list_for_each(struct transport, transport, &transports, link) {
		if (transport->trtype == trtype)
			return transport;
	}
	return NULL;
}

static int check_options(const struct transport_options *options, struct error *error)
{
	const struct {
		const char *name;
		uint32_t value, lowest, highest;
	} ranges[] = {
		{ "max_io_qpairs_per_ctrlr", options->max_io_qpairs_per_ctrlr, 1, MAX_IO_QUEUES },
		{ "max_io_size", options->max_io_size, MIN_IO_SIZE, TARGET_MAX_IO_SIZE },
		{ "kas", options->kas, 1, UINT16_MAX },
		{ "min_kato", options->min_kato, 1, UINT32_MAX },
	};

	for (size_t i = 0; i < ARRAY_SIZE(ranges); i++) {
		if (ranges[i].value < ranges[i].lowest || ranges[i].value > ranges[i].highest)
			return error_set(error, -EINVAL, "%s is %u; it must be from %u to %u", ranges[i].name,
					 ranges[i].value, ranges[i].lowest, ranges[i].highest);
	}
	if (!IS_POWER_OF_TWO(options->max_io_size))
		return error_set(error, -EINVAL, "max_io_size is %u; it must be a power of two",
				 options->max_io_size);
	return 0;
}

static const struct transport_ops *find_type(enum nvme_trtype trtype, struct error *error)
{
	for (size_t i = 0; i < ARRAY_SIZE(transport_types); i++) {
		if (transport_types[i]->trtype == trtype)
			return transport_types[i];
	}
	if (trtype == NVME_TRTYPE_RDMA)
		error_format(error, -ENOTSUP, MISSING_RDMA);
	else
		error_format(error, -ENOTSUP, "this target has no %s transport", nvme_trtype_name(trtype));
	return NULL;
}

/*
 * Hosts learn these limits and keep to them, so a value that SPDK takes can be brought into range. No command
 * could use a capsule above max_io_size, and Identify counts it in units of 16.
 */
static struct transport_options settle_options(const struct transport_options *options)
{
	struct transport_options settled = *options;

	if (IS_POWER_OF_TWO(settled.max_io_size))
		settled.max_io_size = MIN(settled.max_io_size, TARGET_MAX_IO_SIZE);
	settled.max_queue_depth = MAX(settled.max_queue_depth, 2);
	settled.max_aq_depth = MIN(MAX(settled.max_aq_depth, NVME_ADMIN_QUEUE_SIZE), MAX_ADMIN_QUEUE_DEPTH);
	settled.in_capsule_data_size = MIN(settled.in_capsule_data_size, settled.max_io_size);
	settled.in_capsule_data_size -= settled.in_capsule_data_size % NVME_CAPSULE_UNIT;
	return settled;
}

int transport_check(enum nvme_trtype trtype, const struct transport_options *options,
		    const struct bdev_pool_options *pools, struct error *error)
{
	const struct transport_ops *ops = find_type(trtype, error);
	struct transport_options settled = settle_options(options);

	if (!ops || check_options(&settled, error) < 0)
		return error->code;
	return ops->check(&settled, pools, error);
}

int transport_create(enum nvme_trtype trtype, const struct transport_options *options, struct error *error)
{
	const struct transport_ops *ops = find_type(trtype, error);
	struct transport_options settled = settle_options(options);
	struct transport *transport;

	if (!ops)
		return error->code;
	if (transport_find(trtype))
		return error_set(error, -EEXIST, "Transport type '%s' already exists",
				 nvme_trtype_name(trtype));
	transport_fit_hosts(trtype, &settled);
	if (check_options(&settled, error) < 0 || groups_fit_io(settled.max_io_size, error) < 0 ||
	    ops->create(&settled, &transport, error) < 0)
		return error->code;
	transport->trtype = trtype;
	transport->options = settled;
	transport->ops = ops;
	list_append(&transports, &transport->link);
	return 0;
}

static void do_nothing(void)
{
}

void transport_destroy(struct transport *transport)
{
	list_remove(&transport->link);
	transport->ops->destroy(transport, do_nothing);
}

static void destroy_next(void)
{
	struct transport *transport = list_pop(&transports, struct transport, link);

	if (transport)
		transport->ops->destroy(transport, destroy_next);
	else
		all_stopped();
}

void transports_stop(void (*done)(void))
{
	all_stopped = done;
	destroy_next();
}
