/* The reservation commands: saved first, then in force, then acknowledged. */
#include "nvmf/reservation/reservation.h"

#include <stdlib.h>
#include <string.h>

#include "nvme/identify.h"
#include "nvmf/command/io.h"
#include "nvmf/command/page.h"
#include "nvmf/namespace.h"
#include "nvmf/reservation/store.h"

struct reservation_job {
	struct namespace *ns;
	struct request *request;
	struct uuid issuer;
	struct reservation_state next;
	struct reservation_notices notices;
	struct work save;
	struct bdev_drain drain;
	int saved;
	bool is_in_force;
	struct error error;
};

void reservation_init(struct reservation *reservation)
{
	list_init(&reservation->waiting);
}

bool reservation_is_offered(const struct namespace *ns, const struct transport_options *options)
{
	/* Another gateway in front of the same disk would not know of them. */
	return (io_offered_commands(options) & NVME_ONCS_RESERVATIONS) &&
	       (!ns->bdev->shared || ns->options.is_exclusive);
}

static bool is_feature(const struct request *request)
{
	return request->queue->info.qid == 0;
}

static void run_waiting(struct namespace *ns);

static void end_job(struct reservation_job *job, enum nvme_status status)
{
	struct namespace *ns = job->ns;

	request_reply(job->request, status);
	free(job);
	ns->reservation.job = NULL;
	run_waiting(ns);
	namespace_free_if_unused(ns);
}

static void finish_abort(struct bdev_drain *drain)
{
	end_job(container_of(drain, struct reservation_job, drain), NVME_STATUS_SUCCESS);
}

static void notify(const struct reservation_job *job, struct controller *controller)
{
	const struct namespace *ns = job->ns;

	if (uuid_equal(&controller->hostid, &job->issuer) || !access_is_visible(controller, ns) ||
	    !reservation_find(&ns->reservation.state, &controller->hostid))
		return;

	enum nvme_reservation_notification type = reservation_find(&job->next, &controller->hostid)
							  ? job->notices.remaining
							  : job->notices.removed;

	if (type != NVME_NOTIFICATION_EMPTY)
		event_reservation(controller, ns->options.nsid, type);
}

/* Returns REQUEST_PENDING while the preempted host's I/O has still to leave the backend. */
static enum nvme_status put_in_force(struct reservation_job *job)
{
	const struct nvme_command *command = &job->request->command;
	struct namespace *ns = job->ns;

	list_for_each(struct controller, controller, &ns->subsystem->controllers, link)
		notify(job, controller);
	ns->reservation.state = job->next;
	job->is_in_force = true;
	access_update_namespace(ns);

	if (is_feature(job->request) || command->opcode != NVME_NVM_RESERVATION_ACQUIRE ||
	    (from_le32(command->cdw10) & NVME_RESERVATION_ACTION) != NVME_RACQA_PREEMPT_AND_ABORT)
		return NVME_STATUS_SUCCESS;
	/* What has not been admitted yet will meet the new access. What has cannot be called back. */
	namespace_drain(ns, &job->drain, finish_abort);
	return REQUEST_PENDING;
}

static void save(struct work *work)
{
	struct reservation_job *job = container_of(work, struct reservation_job, save);

	job->saved = reservation_save(job->ns, &job->next, &job->error);
}

static void finish_save(struct work *work)
{
	struct reservation_job *job = container_of(work, struct reservation_job, save);
	enum nvme_status status = NVME_STATUS_INTERNAL_ERROR;

	if (job->saved == 0)
		status = put_in_force(job);
	else
		log_limited(LOG_LEVEL_ERROR, "a reservation command failed: %s", job->error.message);
	if (status != REQUEST_PENDING)
		end_job(job, status);
}

static enum nvme_status compute_state(struct reservation_job *job)
{
	struct request *request = job->request;
	struct nvme_reservation_keys keys = { 0 };
	bool can_persist = job->ns->options.ptpl_file;

	if (is_feature(request)) {
		job->next.persists = from_le32(request->command.cdw11) & 1;
		if (job->next.persists && !can_persist)
			return REQUEST_SET_ERROR(request, NVME_STATUS_FEATURE_NOT_CHANGEABLE, cdw11);
		return NVME_STATUS_SUCCESS;
	}
	/* Zero would make one registrant of all hosts that gave none. */
	if (uuid_is_zero(&job->issuer))
		return NVME_STATUS_COMMAND_SEQUENCE_ERROR | NVME_STATUS_DNR;
	request_read_data(request, 0, &keys, request->length);

	struct reservation_change change = {
		.opcode = request->command.opcode,
		.cdw10 = from_le32(request->command.cdw10),
		.hostid = job->issuer,
		.key = from_le64(keys.crkey),
		.other_key = from_le64(keys.nrkey),
		.can_persist = can_persist,
	};

	enum nvme_status status = reservation_apply(&job->next, &change, &job->notices);

	if (!status && !can_persist && change.opcode == NVME_NVM_RESERVATION_REGISTER &&
	    nvme_field_get(change.cdw10, NVME_RESERVATION_CPTPL) == NVME_CPTPL_PERSIST)
		log_limited(LOG_LEVEL_WARNING,
			    "the reservations of namespace %u of %s end when the target stops; to keep them, "
			    "use --state-dir or a ptpl_file",
			    job->ns->options.nsid, job->ns->subsystem->nqn);
	return status;
}

static enum nvme_status start_change(struct namespace *ns, struct request *request)
{
	struct reservation_job *job = calloc(1, sizeof(*job));

	if (!job)
		return NVME_STATUS_INTERNAL_ERROR;
	job->ns = ns;
	job->request = request;
	job->issuer = request->queue->controller->hostid;
	job->next = ns->reservation.state;

	enum nvme_status status = compute_state(job);

	if (!status && (job->next.persists || ns->reservation.state.persists)) {
		work_submit_isolated(runtime_control(), &job->save, save, finish_save);
		status = REQUEST_PENDING;
	} else if (!status) {
		status = put_in_force(job);
	}
	if (status == REQUEST_PENDING)
		ns->reservation.job = job;
	else
		free(job);
	return status;
}

static void run_waiting(struct namespace *ns)
{
	struct request *request;

	while (!ns->reservation.job && (request = list_pop(&ns->reservation.waiting, struct request, link)))
		request_run_handler(request);
}

static enum nvme_status wait_for_turn(struct namespace *ns, struct request *request)
{
	list_append(&ns->reservation.waiting, &request->link);
	return REQUEST_PENDING;
}

static enum nvme_status change_in_turn(struct namespace *ns, struct request *request)
{
	return ns->reservation.job ? wait_for_turn(ns, request) : start_change(ns, request);
}

enum nvme_status reservation_set_persistence(struct request *request)
{
	struct namespace *ns = access_find(request->queue->controller, from_le32(request->command.nsid));

	if (!ns)
		return REQUEST_SET_ERROR(request, NVME_STATUS_INVALID_NAMESPACE, nsid);
	if (!reservation_is_offered(ns, request->queue->options))
		return REQUEST_BAD_FIELD(request, cdw10);
	return change_in_turn(ns, request);
}

/* The asking controller for its own host, so that a host can find itself. */
static uint16_t controller_of(const struct controller *asking, const struct uuid *hostid)
{
	if (uuid_equal(&asking->hostid, hostid))
		return asking->cntlid;
	list_for_each(struct controller, controller, &asking->subsystem->controllers, link) {
		if (uuid_equal(&controller->hostid, hostid))
			return controller->cntlid;
	}
	return NVME_CNTLID_DYNAMIC;
}

static enum nvme_status report(const struct reservation_state *state, struct request *request)
{
	/* On a fabric every host identifier has 128 bits. */
	if (!(from_le32(request->command.cdw11) & NVME_RESERVATION_EDS))
		return REQUEST_SET_ERROR(request, NVME_STATUS_HOST_ID_INCONSISTENT, cdw11);

	struct page page = page_open(request->iov, 0, request->length);
	struct nvme_reservation_status_extended header = {
		.status.gen = to_le32(state->generation),
		.status.rtype = (uint8_t)state->type,
		.status.regctl = to_le16((uint16_t)state->count),
		.status.ptpls = state->persists,
	};

	page_write(&page, &header, sizeof(header));
	for (unsigned int i = 0; i < state->count; i++) {
		const struct uuid *hostid = &state->registrants[i].hostid;
		struct nvme_registrant_extended entry = {
			.cntlid = to_le16(controller_of(request->queue->controller, hostid)),
			.rcsts = reservation_is_holder(state, hostid) ? NVME_RCSTS_HOLDER : 0,
			.rkey = to_le64(state->registrants[i].key),
		};

		memcpy(entry.hostid, hostid->bytes, sizeof(entry.hostid));
		page_write(&page, &entry, sizeof(entry));
	}
	return NVME_STATUS_SUCCESS;
}

static enum nvme_status run_on_control(struct request *request)
{
	struct namespace *ns = access_find(request->queue->controller, from_le32(request->command.nsid));

	if (!ns || ns->generation != request->generation)
		return REQUEST_SET_ERROR(request, NVME_STATUS_INVALID_NAMESPACE, nsid);
	if (!reservation_is_offered(ns, request->queue->options))
		return REQUEST_SET_ERROR(request, NVME_STATUS_INVALID_OPCODE, opcode);
	if (request->command.opcode != NVME_NVM_RESERVATION_REPORT)
		return change_in_turn(ns, request);
	/* A host that has reconnected asks what became of its change, which may not be saved yet. */
	if (ns->reservation.job && !ns->reservation.job->is_in_force)
		return wait_for_turn(ns, request);
	return report(&ns->reservation.state, request);
}

static void execute_reservation(struct request *request)
{
	request_run_on_control(request, run_on_control, NULL);
}

static enum nvme_status parse_reservation(struct request *request)
{
	enum nvme_status status;

	if (!io_find_namespace(request, request->type, &status))
		return status;
	if (request->command.opcode == NVME_NVM_RESERVATION_REPORT)
		return request_expect_length(request, (from_le32(request->command.cdw10) + UINT64_C(1)) * 4);
	/* Release has only the current key, but older Linux hosts send both. */
	if (request->command.opcode == NVME_NVM_RESERVATION_RELEASE && request->length == sizeof(le64))
		return NVME_STATUS_SUCCESS;
	return request_expect_length(request, sizeof(struct nvme_reservation_keys));
}

const struct command_type reservation_command = {
	.parse = parse_reservation,
	.execute = execute_reservation,
	.denied_by = ACCESS_UNREACHABLE,
	.oncs = NVME_ONCS_RESERVATIONS,
};
