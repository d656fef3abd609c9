/* Sending and completing admin commands. */
#include "host/qpair/admin.h"

#include <errno.h>

#include "nvme/registers.h"

void host_admin_init(struct host_admin_queue *queue)
{
	list_init(&queue->qpair.sent);
	list_init(&queue->backlog);
}

void host_admin_send(struct host_admin_queue *queue, struct host_admin *admin)
{
	assert(!list_is_linked(&admin->link));
	if (admin->is_urgent)
		list_prepend(&queue->backlog, &admin->link);
	else
		list_append(&queue->backlog, &admin->link);
}

static bool submit_next(struct host_admin_queue *queue, uint64_t now)
{
	struct host_admin *admin = list_first(&queue->backlog, struct host_admin, link);
	struct host_qpair *qpair = &queue->qpair;

	/* The last entry is kept free, so that Keep Alive never waits behind slow commands. */
	if (!admin || !qpair->free || (!qpair->free->next && !admin->is_urgent))
		return false;
	qpair->free->command = admin->command;
	host_request_set_data(qpair->free, admin->data.iov_base, admin->data.iov_len);
	if (host_qpair_map_data(qpair, qpair->free, 0) < 0)
		return false;
	list_remove(&admin->link);
	host_qpair_submit(qpair, admin, now);
	return true;
}

void host_admin_flush(struct host_admin_queue *queue, uint64_t now)
{
	while (submit_next(queue, now))
		continue;
	host_qpair_flush(&queue->qpair);
}

int host_admin_poll(struct host_admin_queue *queue, struct error *error)
{
	int result = queue->qpair.transport->poll(queue->qpair.queue, error);
	struct host_request *request;

	while ((request = host_qpair_reap(&queue->qpair))) {
		struct host_admin *admin = request->owner;

		admin->status = request->status;
		admin->result = request->result;
		admin->done(admin, 0);
	}
	return result;
}

const struct host_request *host_admin_oldest(const struct host_admin_queue *queue)
{
	list_for_each(struct host_request, request, &queue->qpair.sent, link) {
		if (!((const struct host_admin *)request->owner)->no_timeout)
			return request;
	}
	return NULL;
}

void host_admin_fail_backlog(struct host_admin_queue *queue)
{
	struct host_admin *admin;

	while ((admin = list_pop(&queue->backlog, struct host_admin, link)))
		admin->done(admin, -ENOTCONN);
}

void host_admin_fail_all(struct host_admin_queue *queue)
{

	assert(!queue->qpair.queue);
	list_for_each(struct host_request, request, &queue->qpair.sent, link) {
		struct host_admin *admin = request->owner;

		if (admin) /* Connect has none. */
			admin->done(admin, HEDDLE_OUTCOME_UNKNOWN);
	}
	host_admin_fail_backlog(queue);
}

struct nvme_command host_log_command(uint8_t lid, uint64_t offset, size_t length)
{
	return (struct nvme_command){
		.opcode = NVME_ADMIN_GET_LOG_PAGE,
		.get_log = { .lid = lid,
			     .numd = to_le32((uint32_t)(length / 4 - 1)),
			     .lpo = to_le64(offset) },
	};
}

struct nvme_command host_property_command(uint32_t offset, const uint32_t *new_value)
{
	return (struct nvme_command){
		.opcode = NVME_OPCODE_FABRICS,
		.fctype = new_value ? NVME_FABRICS_PROPERTY_SET : NVME_FABRICS_PROPERTY_GET,
		.property = { .attrib = offset == NVME_REGISTER_CAP ? NVME_PROPERTY_SIZE_8
								    : NVME_PROPERTY_SIZE_4,
			      .ofst = to_le32(offset),
			      .value = to_le64(new_value ? *new_value : 0) },
	};
}
