/* For LD_PRELOAD: makes a device as limited as any, and holds the process to those limits. */
#include "shim.h"

#define MOST_PIECES 3
#define MOST_WORK 40

/* Soft-RoCE has no NUMA node. DEVICE_DIRECTORY stands in for its directory in sysfs. */
EXPORTED struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	struct ibv_context *context = REAL(ibv_open_device)(device);
	const char *directory = getenv("DEVICE_DIRECTORY");

	if (directory)
		snprintf(device->ibdev_path, sizeof(device->ibdev_path), "%s", directory);
	return context;
}

EXPORTED int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
	int result = REAL(ibv_query_device)(context, device_attr);
	const char *reads = getenv("READ_LIMIT");

	device_attr->max_sge = MOST_PIECES;
	device_attr->max_sge_rd = 1;
	device_attr->max_qp_wr = MOST_WORK;
	device_attr->max_qp_rd_atom = device_attr->max_qp_init_rd_atom =
		reads ? (int)strtol(reads, NULL, 10) : 2;
	device_attr->max_srq = 0;
	device_attr->device_cap_flags &= ~(unsigned int)IBV_DEVICE_MEM_MGT_EXTENSIONS;
	return result;
}

EXPORTED struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
	struct ibv_qp_cap size = qp_init_attr->cap;

	if (qp_init_attr->srq || size.max_inline_data > 0 || size.max_send_sge > MOST_PIECES ||
	    size.max_send_wr > MOST_WORK || size.max_recv_wr > MOST_WORK) {
		errno = EINVAL;
		return NULL;
	}

	struct ibv_qp *qp = REAL(ibv_create_qp)(pd, qp_init_attr);

	qp_init_attr->cap = size;
	return qp;
}
