/* The Connect command: makes a controller, or adds an I/O queue to one. */
#include <errno.h>
#include <string.h>

#include "nvme/registers.h"
#include "nvmf/admission.h"
#include "nvmf/command/fabrics.h"
#include "nvmf/host_access.h"

/* A host may connect a QID again before we have seen its old connection end. */
#define OLD_QUEUE_POLL (10 * MILLISECOND)
#define OLD_QUEUE_POLLS 100

#define IN_COMMAND(field) offsetof(struct nvme_command, connect.field)
#define IN_DATA(field) (NVME_CONNECT_IATTR_DATA | offsetof(struct nvme_connect_data, field))

static enum nvme_status invalid_parameter(struct request *request, uint32_t place)
{
	request->result = place;
	return NVME_STATUS_CONNECT_INVALID_PARAMETERS;
}

/* Do Not Retry makes a host delete its disk, so only what can never succeed gets it. */
static enum nvme_status malformed(struct request *request, uint32_t place)
{
	return invalid_parameter(request, place) | NVME_STATUS_DNR;
}

static enum nvme_status refuse(const struct request *request, const struct nvme_connect_data *data,
			       enum nvme_status status, const char *reason)
{
	char peer[NVME_ADDRESS_TEXT_SIZE];

	log_limited(LOG_LEVEL_WARNING, "refused host %.223s at %s on subsystem %.223s: %s", data->hostnqn,
		    nvme_address_format(&request->queue->info.peer, peer), data->subnqn, reason);
	incident_note(INCIDENT_REFUSED, &request->queue->info.peer, data->hostnqn, data->subnqn, reason);
	return status;
}

static void attach(struct request *request, struct controller *controller, uint16_t qid)
{
	const struct allowed_host *host = subsystem_find_host(controller->subsystem, controller->hostnqn);
	struct queue *queue = request->queue;

	queue_attach(queue, controller, qid);
	request->result = controller->cntlid;
	if (host && host->keys.dhchap[0]) {
		queue->info.is_authenticating = true;
		request->result |= NVME_CONNECT_AUTHREQ_ATR;
	} else {
		queue_set_connected(queue);
	}
}

static enum nvme_status connect_admin_queue(struct request *request, struct subsystem *subsystem,
					    const struct nvme_connect_data *data)
{
	struct controller *controller;

	if (from_le16(data->cntlid) != NVME_CNTLID_DYNAMIC)
		return refuse(request, data, malformed(request, IN_DATA(cntlid)),
			      "it asked for a static controller; all are dynamic");

	int result = controller_create(subsystem, request->queue, data,
				       from_le32(request->command.connect.kato), &controller);

	if (result < 0)
		return refuse(request, data, NVME_STATUS_CONNECT_CONTROLLER_BUSY,
			      result == -EBUSY ? "every ID from min_cntlid to max_cntlid is in use"
					       : "there is no memory for a controller");
	attach(request, controller, 0);
	log_limited(LOG_LEVEL_INFO, "host %s has controller %u of %s", controller->hostnqn,
		    controller->cntlid, subsystem->nqn);
	return NVME_STATUS_SUCCESS;
}

static void try_again(struct timer *timer)
{
	request_run_handler(container_of(timer, struct request, timer));
}

static enum nvme_status connect_io_queue(struct request *request, struct subsystem *subsystem,
					 const struct nvme_connect_data *data)
{
	struct controller *controller = controller_find(subsystem, from_le16(data->cntlid));
	uint16_t qid = from_le16(request->command.connect.qid);
	struct uuid hostid;

	memcpy(hostid.bytes, data->hostid, sizeof(hostid.bytes));
	if (subsystem->is_discovery)
		return refuse(request, data, malformed(request, IN_COMMAND(qid)),
			      "discovery has no I/O queues");
	if (!controller || controller->admin->port != request->queue->port)
		return refuse(request, data, invalid_parameter(request, IN_DATA(cntlid)),
			      "its I/O queue names no live controller of this listener");
	if (strcmp(controller->hostnqn, data->hostnqn) != 0)
		return refuse(request, data, invalid_parameter(request, IN_DATA(hostnqn)),
			      "its I/O queue names another host's controller");
	if (!uuid_is_zero(&hostid) && !uuid_equal(&hostid, &controller->hostid))
		return refuse(request, data, invalid_parameter(request, IN_DATA(hostid)),
			      "its I/O queue has another host ID than its controller");
	if (!(controller->cc & NVME_CC_EN) || (controller->cc & NVME_CC_SHN))
		return refuse(request, data, invalid_parameter(request, IN_COMMAND(qid)),
			      "its controller is not enabled");
	if (controller_find_queue(controller, qid)) {
		if (request->step++ == OLD_QUEUE_POLLS)
			return refuse(request, data, NVME_STATUS_COMMAND_SEQUENCE_ERROR,
				      "that queue exists already");
		reactor_start_timer(runtime_control(), &request->timer, OLD_QUEUE_POLL, try_again);
		return REQUEST_PENDING;
	}
	attach(request, controller, qid);
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status check_queue(struct request *request, const struct nvme_connect_data *data)
{
	const struct nvme_command_connect *connect = &request->command.connect;
	const struct queue *queue = request->queue;
	const struct transport_options *options = queue->options;
	uint32_t depth = from_le16(connect->qid) ? options->max_queue_depth : options->max_aq_depth;

	if (from_le16(connect->recfmt) != 0)
		return refuse(request, data, NVME_STATUS_CONNECT_INCOMPATIBLE_FORMAT | NVME_STATUS_DNR,
			      "its record format is unknown");
	if (from_le16(connect->sqsize) == 0 || from_le16(connect->sqsize) >= depth)
		return refuse(request, data, invalid_parameter(request, IN_COMMAND(sqsize)),
			      "its queue size is below 2, or above max_queue_depth or max_aq_depth");
	if (from_le16(connect->qid) > options->max_io_qpairs_per_ctrlr)
		return refuse(request, data, invalid_parameter(request, IN_COMMAND(qid)),
			      "its queue ID is above max_io_qpairs_per_ctrlr");
	if (queue->announced_sqsize && from_le16(connect->qid) != queue->announced_qid)
		return refuse(request, data, malformed(request, IN_COMMAND(qid)),
			      "its queue ID is not that of its RDMA connection request");
	if (queue->announced_sqsize && from_le16(connect->sqsize) != queue->announced_sqsize)
		return refuse(request, data, malformed(request, IN_COMMAND(sqsize)),
			      "its queue size is not that of its RDMA connection request");
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status connect_on_control(struct request *request)
{
	struct nvme_connect_data data;
	struct error error;

	request_read_data(request, 0, &data, sizeof(data));

	enum nvme_status status = check_queue(request, &data);

	if (status)
		return status;
	/* SPDK and nvmet let a host have any name, and spdk_nvme_perf sends an empty one by default. */
	if (nvme_nqn_check_text(data.hostnqn, &error) < 0)
		return refuse(request, &data, malformed(request, IN_DATA(hostnqn)), error.message);
	if (nvme_nqn_check(data.subnqn, &error) < 0)
		return refuse(request, &data, malformed(request, IN_DATA(subnqn)), error.message);

	struct subsystem *subsystem = subsystem_find(data.subnqn);

	if (!subsystem)
		return refuse(request, &data, invalid_parameter(request, IN_DATA(subnqn)),
			      "there is no such subsystem");
	if (!subsystem->is_ready)
		return refuse(request, &data, NVME_STATUS_CONNECT_CONTROLLER_BUSY,
			      "a part of its configuration is still pending");
	/* Discovery answers on every port, which common scripts rely on. */
	if (!subsystem->is_discovery && !subsystem_listener_on(subsystem, request->queue->port))
		return refuse(request, &data, invalid_parameter(request, IN_DATA(subnqn)),
			      "it has no listener on this address; see nvmf_subsystem_add_listener");
	/* The status leaves the host free to try again, since a key's file may come back. */
	if (host_access_check_connect(request->queue, subsystem, data.hostnqn, &error) < 0)
		return refuse(request, &data, NVME_STATUS_CONNECT_INVALID_HOST, error.message);
	if (from_le16(request->command.connect.qid) == 0)
		return connect_admin_queue(request, subsystem, &data);
	return connect_io_queue(request, subsystem, &data);
}

static void finish_connect(struct request *request)
{
	const struct nvme_command_connect *connect = &request->command.connect;
	struct queue *queue = request->queue;

	queue->state = QUEUE_NEW;
	if (request->status == NVME_STATUS_SUCCESS) {
		queue->qid = from_le16(connect->qid);
		queue->cntlid = request->result & NVME_CONNECT_CNTLID;
		queue->state = queue->qid ? QUEUE_IO : QUEUE_ADMIN;
		if (request->result & NVME_CONNECT_AUTHREQ_ATR)
			queue->state = QUEUE_AUTHENTICATING;
		queue->sq_size = from_le16(connect->sqsize) + 1U;
		queue->sq_head = 1;
		admission_bind_host(queue);
		queue->has_flow_control = !(connect->cattr & NVME_CATTR_DISABLE_SQ_FLOW);
	}
	request_complete(request, request->status);
}

static enum nvme_status parse_connect(struct request *request)
{
	if (request->queue->state != QUEUE_NEW)
		return REQUEST_SET_ERROR(request, NVME_STATUS_COMMAND_SEQUENCE_ERROR, fctype);
	return request_expect_length(request, sizeof(struct nvme_connect_data));
}

static void execute_connect(struct request *request)
{
	/* Another Connect may have overtaken this one while its data was fetched. */
	enum nvme_status status = parse_connect(request);

	if (status) {
		request_complete(request, status);
		return;
	}
	request->queue->state = QUEUE_CONNECTING;
	request->step = 0;
	request_run_on_control(request, connect_on_control, finish_connect);
}

const struct command_type connect_command = { .parse = parse_connect, .execute = execute_connect };
