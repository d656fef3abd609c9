/* Verbs objects, and errors that say what to do. */
#include "rdma/nic.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <linux/capability.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "util/text.h"

/* The kernel's PROC_USER_INIT_INO. */
#define FIRST_USER_NAMESPACE 0xEFFFFFFDU

/* The root of a rootless container has every capability, and none of them lifts the limit. */
static bool is_in_user_namespace(void)
{
	struct stat status;

	return stat("/proc/self/ns/user", &status) == 0 && status.st_ino != FIRST_USER_NAMESPACE;
}

uint64_t rdma_locked_memory_limit(void)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = { 0 };
	struct rlimit limit;

	if (!is_in_user_namespace() && syscall(SYS_capget, &header, sets) == 0 &&
	    (sets[CAP_TO_INDEX(CAP_IPC_LOCK)].effective & CAP_TO_MASK(CAP_IPC_LOCK)))
		return UINT64_MAX;
	return getrlimit(RLIMIT_MEMLOCK, &limit) < 0 || limit.rlim_cur == RLIM_INFINITY ? UINT64_MAX
											: limit.rlim_cur;
}

int rdma_nic_explain(const struct rdma_nic *nic, int code, const char *what, struct error *error)
{
	uint64_t limit = rdma_locked_memory_limit();

	/* A limit of 0 gives EPERM. */
	if ((code == -ENOMEM || code == -EPERM) && limit != UINT64_MAX)
		return error_set(error, -ENOMEM,
				 "cannot %s on %s: the locked-memory limit of %" PRIu64
				 " KiB is too low; " RDMA_MEMLOCK_REMEDY,
				 what, nic->name, limit / KIB);
	return error_set_errno(error, code < 0 ? code : -EIO, "cannot %s on %s", what, nic->name);
}

int rdma_nic_check_read_limit(const struct rdma_nic *nic, int limit, struct error *error)
{
	if (limit > 0)
		return 0;
	return error_set(
		error, -EOPNOTSUPP,
		"%s allows no RDMA READs: its limit is 0, or a multiple of 256, which librdmacm takes "
		"for 0; see max_qp_rd_atom and max_qp_init_rd_atom in `ibv_devinfo -v`",
		nic->name);
}

int rdma_set_nonblocking(int fd)
{
	int flags = fcntl(fd, F_GETFL);

	return flags < 0 || fcntl(fd, F_SETFL, flags | O_NONBLOCK) < 0 ? -errno : 0;
}

int rdma_device_numa_node(const struct ibv_device *device)
{
	char path[PATH_MAX];
	char line[16];
	uint64_t node;

	snprintf(path, sizeof(path), "%s/device/numa_node", device->ibdev_path);
	if (text_read_line(line, sizeof(line), path) < 0 || !text_to_number(line, INT_MAX, &node))
		return -1;
	return (int)node;
}

int rdma_nic_open(struct rdma_nic *nic, struct ibv_device *device, struct error *error)
{
	*nic = (struct rdma_nic){ .name = ibv_get_device_name(device),
				  .is_iwarp = device->transport_type == IBV_TRANSPORT_IWARP };
	nic->context = ibv_open_device(device);
	if (nic->context)
		nic->pd = ibv_alloc_pd(nic->context);
	if (nic->pd && ibv_query_device(nic->context, &nic->limits) == 0 &&
	    rdma_set_nonblocking(nic->context->async_fd) == 0) {
		/* librdmacm keeps the low 8 bits of these, and refuses a connection that asks for more. */
		nic->limits.max_qp_rd_atom &= UINT8_MAX;
		nic->limits.max_qp_init_rd_atom &= UINT8_MAX;
		return 0;
	}

	int result = rdma_nic_explain(nic, -errno, "open a context", error);

	rdma_nic_close(nic);
	return result;
}

void rdma_nic_close(struct rdma_nic *nic)
{
	if (nic->pd)
		ibv_dealloc_pd(nic->pd);
	if (nic->context)
		ibv_close_device(nic->context);
	*nic = (struct rdma_nic){ 0 };
}

struct ibv_mr *rdma_nic_register(const struct rdma_nic *nic, void *address, size_t length,
				 unsigned int access, struct error *error)
{
	/* Only a completion tells either end that data is in place, and completions stay ordered after it. */
	struct ibv_mr *region = ibv_reg_mr_iova2(nic->pd, address, length, (uintptr_t)address,
						 access | IBV_ACCESS_RELAXED_ORDERING);

	if (!region)
		rdma_nic_explain(nic, -errno, "pin memory", error);
	return region;
}

struct ibv_qp *rdma_nic_create_qp(const struct rdma_nic *nic, const struct rdma_cq *cq, struct ibv_srq *srq,
				  struct ibv_qp_cap *size, void *context, struct error *error)
{
	struct ibv_qp_init_attr wanted = { .qp_context = context,
					   .send_cq = cq->cq,
					   .recv_cq = cq->cq,
					   .srq = srq,
					   .cap = *size,
					   .qp_type = IBV_QPT_RC };
	struct ibv_pd *pd = cq->parent_domain ? cq->parent_domain : nic->pd;
	struct ibv_qp *qp = ibv_create_qp(pd, &wanted);

	/* No attribute gives the limit for inline data. */
	if (!qp) {
		wanted.cap = *size;
		wanted.cap.max_inline_data = 0;
		qp = ibv_create_qp(pd, &wanted);
	}
	if (qp)
		*size = wanted.cap;
	else
		rdma_nic_explain(nic, -errno, "make a queue pair", error);
	return qp;
}

/* On mlx5 this gives the queue pairs a doorbell register that no other thread locks. It may fail. */
static void open_thread_domain(struct rdma_cq *cq, const struct rdma_nic *nic)
{
	cq->thread_domain = ibv_alloc_td(nic->context, &(struct ibv_td_init_attr){ 0 });
	if (cq->thread_domain)
		cq->parent_domain = ibv_alloc_parent_domain(
			nic->context,
			&(struct ibv_parent_domain_init_attr){ .pd = nic->pd, .td = cq->thread_domain });
}

int rdma_cq_open(struct rdma_cq *cq, const struct rdma_nic *nic, uint32_t entries, unsigned int spread,
		 struct error *error)
{
	unsigned int vectors = (unsigned int)MAX(nic->context->num_comp_vectors, 1);

	*cq = (struct rdma_cq){ .channel = ibv_create_comp_channel(nic->context) };
	if (cq->channel && rdma_set_nonblocking(cq->channel->fd) == 0)
		cq->cq =
			ibv_create_cq(nic->context, (int)entries, NULL, cq->channel, (int)(spread % vectors));
	if (cq->cq) {
		open_thread_domain(cq, nic);
		return 0;
	}

	int result = rdma_nic_explain(nic, -errno, "make a completion queue", error);

	rdma_cq_close(cq);
	return result;
}

void rdma_cq_close(struct rdma_cq *cq)
{
	if (cq->parent_domain)
		ibv_dealloc_pd(cq->parent_domain);
	if (cq->thread_domain)
		ibv_dealloc_td(cq->thread_domain);
	if (cq->cq)
		ibv_destroy_cq(cq->cq);
	/* Once a driver has let go of its device, destroying the queue fails, and the channel stays busy. */
	if (cq->channel && ibv_destroy_comp_channel(cq->channel) != 0)
		close(cq->channel->fd);
	*cq = (struct rdma_cq){ 0 };
}

bool rdma_cq_arm(struct rdma_cq *cq)
{
	if (!cq->is_armed)
		cq->is_armed = ibv_req_notify_cq(cq->cq, 0) == 0;
	return cq->is_armed;
}

void rdma_cq_take_wakeup(struct rdma_cq *cq)
{
	struct ibv_cq *which;
	void *context;

	if (ibv_get_cq_event(cq->channel, &which, &context) < 0)
		return;
	ibv_ack_cq_events(which, 1);
	cq->is_armed = false;
}
