/* librdmacm, used with queue pairs of our own. */
#include "rdma/manager.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#define SEE_DEVICES "`rdma link` lists the devices and their interfaces"
/*
 * How long a sender waits when it finds no receive buffer, as can happen with a shared queue. This code means
 * 1.28 ms. The connection manager's 0 means 655 ms.
 */
#define NOT_READY_DELAY 14

static bool has_devices(void)
{
	int count = 0;
	struct ibv_device **devices = ibv_get_device_list(&count);

	if (devices)
		ibv_free_device_list(devices);
	return count > 0;
}

struct rdma_event_channel *rdma_manager_open(struct error *error)
{
	struct rdma_event_channel *channel = rdma_create_event_channel();
	int result = channel ? rdma_set_nonblocking(channel->fd) : -errno;

	if (channel && result == 0)
		return channel;
	if (channel)
		rdma_destroy_event_channel(channel);
	if (has_devices())
		error_format_errno(error, result,
				   "cannot use /dev/infiniband/rdma_cm, which module rdma_ucm provides");
	else
		error_format(error, -ENODEV,
			     "this machine has no RDMA device: load the NIC's RDMA driver and install "
			     "ibverbs-providers, or add Soft-RoCE with `rdma link add`, or use TCP");
	return NULL;
}

static int bind_id(struct rdma_cm_id *id, union socket_address address)
{
	int on = 1;

	/* :: must leave 0.0.0.0 free. */
	if (address.any.sa_family == AF_INET6 &&
	    rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &on, sizeof(on)) < 0)
		return -errno;
	if (rdma_bind_addr(id, &address.any) < 0)
		return -errno;
	/* The kernel takes a loopback address for a wildcard, which no peer could reach. */
	return id->verbs || socket_address_is_wildcard(&address) ? 0 : -ENODEV;
}

struct rdma_cm_id *rdma_manager_bind(struct rdma_event_channel *channel, const union socket_address *address,
				     void *context, struct error *error)
{
	struct nvme_address name;
	struct rdma_cm_id *id;

	if (rdma_create_id(channel, &id, context, RDMA_PS_TCP) < 0) {
		error_format_errno(error, -errno, "cannot make an RDMA endpoint");
		return NULL;
	}

	int result = bind_id(id, *address);

	if (result == 0)
		return id;
	rdma_destroy_id(id);
	socket_address_to_nvme(address, NVME_TRTYPE_RDMA, &name);
	if (result == -ENODEV || result == -EADDRNOTAVAIL)
		error_format(error, -EADDRNOTAVAIL, "no RDMA device has the address %s; " SEE_DEVICES,
			     name.traddr);
	else
		error_format_errno(error, result, "cannot bind to %s", name.traddr);
	return NULL;
}

union socket_address rdma_manager_address(const struct sockaddr *address)
{
	union socket_address copy = { .any.sa_family = address->sa_family };

	memcpy(&copy, address, socket_address_length(&copy));
	return copy;
}

static int move_qp(struct rdma_cm_id *id, struct ibv_qp *qp, enum ibv_qp_state state,
		   const struct rdma_conn_param *depths)
{
	struct ibv_qp_attr attributes = { .qp_state = state };
	int mask;

	if (rdma_init_qp_attr(id, &attributes, &mask) < 0)
		return -errno;
	if (depths) {
		attributes.max_dest_rd_atomic = depths->responder_resources;
		attributes.max_rd_atomic = depths->initiator_depth;
		attributes.min_rnr_timer = NOT_READY_DELAY;
	}
	return -ibv_modify_qp(qp, &attributes, mask);
}

/*
 * Enhanced connection establishment (ECE): the two NICs agree on options of their vendor. librdmacm does this
 * only for queue pairs that it has made; see rdma_set_local_ece(3). Most providers have no ECE.
 */
static void send_ece(struct rdma_cm_id *id, struct ibv_qp *qp)
{
	struct ibv_ece ours = { 0 };

	if (ibv_query_ece(qp, &ours) == 0)
		rdma_set_local_ece(id, &ours);
}

static int apply_remote_ece(struct rdma_cm_id *id, struct ibv_qp *qp)
{
	struct ibv_ece ours = { 0 };
	struct ibv_ece theirs = { 0 };

	if (ibv_query_ece(qp, &ours) != 0 || rdma_get_remote_ece(id, &theirs) < 0)
		return 0;
	ours.options = theirs.vendor_id == ours.vendor_id ? theirs.options : 0;

	int result = ibv_set_ece(qp, &ours);

	return result == EOPNOTSUPP ? 0 : -result;
}

int rdma_manager_prepare_qp(struct rdma_cm_id *id, struct ibv_qp *qp)
{
	send_ece(id, qp);
	return move_qp(id, qp, IBV_QPS_INIT, NULL);
}

int rdma_manager_start_qp(struct rdma_cm_id *id, struct ibv_qp *qp, const struct rdma_conn_param *depths)
{
	int result = apply_remote_ece(id, qp);

	/* Once more, since the access rights are known only when the peer has spoken. */
	if (result == 0)
		result = move_qp(id, qp, IBV_QPS_INIT, NULL);
	if (result == 0)
		result = move_qp(id, qp, IBV_QPS_RTR, depths);
	if (result == 0)
		result = move_qp(id, qp, IBV_QPS_RTS, depths);
	/* The accepting end answers with the options that its device has taken. */
	if (result == 0 && depths)
		send_ece(id, qp);
	return result;
}

void rdma_manager_stop_qp(struct ibv_qp *qp)
{
	ibv_modify_qp(qp, &(struct ibv_qp_attr){ .qp_state = IBV_QPS_ERR }, IBV_QP_STATE);
}

/*
 * With some drivers, Soft-RoCE among them, a removal waits until every process has closed the device.
 * librdmacm closes its context only when it next meets another device. So its two descriptors are pointed
 * at nothing, which is what other drivers do to them, and it can still close them in its own time.
 */
void rdma_manager_release_device(struct rdma_cm_id *id)
{
	int nothing = id->verbs ? open("/dev/null", O_RDWR | O_CLOEXEC) : -1;

	if (nothing < 0)
		return;
	dup3(nothing, id->verbs->cmd_fd, O_CLOEXEC);
	dup3(nothing, id->verbs->async_fd, O_CLOEXEC);
	close(nothing);
}

void rdma_manager_refuse(struct rdma_cm_id *id, enum nvme_rdma_cm_status status)
{
	struct nvme_rdma_cm_reject reject = { .sts = to_le16(status) };

	rdma_reject(id, &reject, sizeof(reject));
}

const char *rdma_manager_refusal_text(enum nvme_rdma_cm_status status)
{
	static const char *const texts[] = {
		[NVME_RDMA_CM_INVALID_LENGTH] = "the private data is too short",
		[NVME_RDMA_CM_INVALID_RECFMT] = "the record format is unknown",
		[NVME_RDMA_CM_INVALID_QID] = "the queue ID is out of range",
		[NVME_RDMA_CM_INVALID_HSQSIZE] = "the send queue's size is out of range",
		[NVME_RDMA_CM_INVALID_HRQSIZE] = "the receive queue's size is out of range",
		[NVME_RDMA_CM_NO_RESOURCES] = "the target is out of resources, and its log may say which",
		[NVME_RDMA_CM_INVALID_IRD] = "the host's inbound RDMA READ depth is unusable",
		[NVME_RDMA_CM_INVALID_ORD] = "the host's outbound RDMA READ depth is unusable",
		[NVME_RDMA_CM_INVALID_CNTLID] = "the controller ID is unknown",
	};

	return status < ARRAY_SIZE(texts) && texts[status] ? texts[status] : "no known reason was given";
}

int rdma_sentinel_open(struct rdma_sentinel *sentinel, union socket_address local, struct error *error)
{
	local.ipv4.sin_port = 0;
	*sentinel = (struct rdma_sentinel){ .channel = rdma_manager_open(error) };
	if (sentinel->channel)
		sentinel->id = rdma_manager_bind(sentinel->channel, &local, NULL, error);
	if (sentinel->id)
		return 0;
	rdma_sentinel_close(sentinel);
	return error->code;
}

bool rdma_sentinel_saw_removal(struct rdma_sentinel *sentinel)
{
	struct rdma_cm_event *event;

	while (sentinel->id && rdma_get_cm_event(sentinel->channel, &event) == 0) {
		sentinel->saw_removal |= event->event == RDMA_CM_EVENT_DEVICE_REMOVAL;
		rdma_ack_cm_event(event);
	}
	return sentinel->saw_removal;
}

void rdma_sentinel_close(struct rdma_sentinel *sentinel)
{
	if (sentinel->id) {
		if (rdma_sentinel_saw_removal(sentinel))
			rdma_manager_release_device(sentinel->id);
		rdma_destroy_id(sentinel->id);
	}
	if (sentinel->channel)
		rdma_destroy_event_channel(sentinel->channel);
	*sentinel = (struct rdma_sentinel){ 0 };
}
