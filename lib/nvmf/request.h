/*
 * One command on its way: received, parsed, given buffers and data, executed, completed, released. All of
 * that happens on its queue's reactor, except for what is passed to the control thread and back.
 */
#pragma once

#include "bdev/bdev.h"
#include "nvme/command.h"
#include "nvmf/overlap.h"
#include "nvmf/queue.h"

#define REQUEST_MAX_SEGMENTS (TARGET_MAX_IO_SIZE / BDEV_LARGE_BUFFER)
/* The error log's Parameter Error Location when no field of the command is at fault. */
#define REQUEST_NO_ERROR_LOCATION 0xffff

struct request;

struct command_type {
	/* Checks all that can be checked before data moves. */
	enum nvme_status (*parse)(struct request *request);
	/* Ends, at once or later, in request_complete(). */
	void (*execute)(struct request *request);
	/* For what uses a namespace's data: the part of `execute` that comes after ns_channel_enter(). */
	void (*run)(struct request *request);
	uint8_t denied_by; /* enum access */
	bool writes;
	uint16_t oncs; /* The bit that offers it, if it is optional. */
};

enum request_wait {
	REQUEST_DOES_NOT_WAIT,
	REQUEST_WAITS_FOR_LIMIT,
	REQUEST_WAITS_FOR_TURN,
	REQUEST_WAITS_FOR_BUFFERS,
};

/* For admission.c. */
struct request_admission {
	struct ns_channel *ns_channel; /* NULL if it uses no namespace's data. */
	struct list link;	       /* Among that one's waiting requests. */
	enum bdev_pool_kind pool;
	uint32_t buffers;
	void (*admitted)(struct request *request);
	struct qos_ticket ticket;
};

/* Embedded by the transport, zeroed before its first use, and reusable after request_release(). */
struct request {
	/* The transport sets these. */
	struct nvme_command command;
	struct queue *queue;
	uint32_t length; /* Of the data, by the SGL. */
	/* In-capsule data goes into `iov` first. Otherwise this is 0, and the core fills it from
	 * `allocation`. */
	uint16_t iov_count;

	uint16_t error_location; /* The offset of the bad field. */
	enum nvme_status status;
	bool is_cancelled;  /* Its queue is closing, and no completion is to be sent. */
	bool has_waited;    /* For buffers. */
	bool is_unanswered; /* Only kept with debug assertions. */
	uint8_t wait;	    /* enum request_wait */
	uint64_t result;
	uint64_t received; /* When. */
	const struct command_type *type;

	/* What it does to a namespace. */
	uint64_t generation;	       /* Of the namespace that it was parsed for. */
	struct ns_channel *ns_channel; /* Set while it is admitted. */
	bool is_fenced_write;	       /* A write of a closing queue, which the fence counts. */
	bool is_ordered_write;	       /* `overlap` is in the table of its host. */
	uint64_t first_block;
	uint64_t block_count;
	struct list link;	       /* On the one list where it waits or runs. */
	struct request *fused_partner; /* The other half of a fused pair. */
	struct bdev_io io;

	struct buffer_allocation allocation;
	struct iovec iov[REQUEST_MAX_SEGMENTS];
	struct request_admission admission;

	/* For the rarer commands. */
	struct overlap_entry overlap;
	struct message message;
	enum nvme_status (*handler)(struct request *request);
	void (*resume)(struct request *request);
	struct timer timer;
	struct queue *aborted_queue;
	uint32_t step;
	uint64_t next_block;
	bool is_fetching;
};

static inline void request_trace(const struct request *request, enum trace_event event)
{
	if (trace_any_is_on())
		trace_step(request->queue->trace_group, event, request);
}

/* For transports. */

/* A command has come, with all of its in-capsule data. `status` is what the transport found wrong with it. */
void request_receive(struct request *request, enum nvme_status status);

/* Whether `sgl` describes a part of the `present` bytes that follow the command in its capsule. */
static inline enum nvme_status request_check_in_capsule(const struct nvme_sgl *sgl, uint32_t present)
{
	uint64_t offset = from_le64(sgl->address);
	uint32_t length = from_le32(sgl->length);

	if (unlikely(sgl->type != NVME_SGL_IN_CAPSULE))
		return NVME_STATUS_SGL_INVALID_TYPE | NVME_STATUS_DNR;
	if (unlikely(offset > present))
		return NVME_STATUS_SGL_INVALID_OFFSET | NVME_STATUS_DNR;
	if (unlikely(length == 0 || length > present - offset))
		return NVME_STATUS_SGL_INVALID_LENGTH | NVME_STATUS_DNR;
	return NVME_STATUS_SUCCESS;
}

/*
 * For a hand-over, while the reactors are halted. False if it has had no effect yet, and only waits: for us,
 * for the other half of its pair, or for an event.
 */
bool request_has_started(const struct request *request);

void request_fetched(struct request *request, enum nvme_status status);

static inline bool request_returns_data(const struct request *request)
{
	return request->status == NVME_STATUS_SUCCESS && request->length > 0 &&
	       nvme_command_direction(&request->command) == NVME_DATA_TO_HOST;
}

static inline void request_fill_completion(const struct request *request, struct nvme_completion *completion)
{
	const struct queue *queue = request->queue;

	completion->result = to_le64(request->result);
	completion->sqhd =
		to_le16(queue->has_flow_control ? (uint16_t)queue->sq_head : NVME_SQHD_NO_FLOW_CONTROL);
	completion->sqid = to_le16(queue->qid);
	completion->cid = request->command.cid;
	completion->status = nvme_status_to_wire(request->status);
}

/* Once the network no longer uses its buffers. Also for one that was given buffers but never received. */
static inline void request_drop_buffers(struct request *request)
{
	buffer_allocation_release(&request->allocation);
	request->iov_count = 0;
}

static inline void request_release(struct request *request)
{
	if (trace_any_is_on())
		trace_end(request->queue->trace_group, request, request->status);
	request_drop_buffers(request);
	queue_put(request->queue);
}

/* For commands. */

/* Parses it, unless `status` has failed it already, and sees to its buffers, its data and its execution. */
void request_dispatch(struct request *request, enum nvme_status status);

void request_complete(struct request *request, enum nvme_status status);

/* The last step of request_complete(): hands the completion to the transport. */
static inline void request_respond(struct request *request)
{
	if (BUILT_WITH_DEBUG_ASSERTIONS) {
		assert(on_reactor(request->queue->reactor) && request->is_unanswered && !request->ns_channel);
		request->is_unanswered = false;
	}
	request_trace(request, TRACE_SEND);
	request->queue->ops->respond(request);
}

/* Ends the request without sending a completion, because its queue is closing. */
void request_cancel(struct request *request);

/* A handler's answer if it calls request_reply() itself, later. It is no status: every flag is set. */
#define REQUEST_PENDING ((enum nvme_status)0x7fff)

/* Runs `handler` on the control thread; then `resume` here, with `status` set, or else completes it. */
void request_run_on_control(struct request *request, enum nvme_status (*handler)(struct request *request),
			    void (*resume)(struct request *request));

/* On the control thread: runs the handler again, for a request that it has left pending. */
void request_run_handler(struct request *request);

/* From any other thread: returns the request to its reactor. */
void request_reply(struct request *request, enum nvme_status status);

/* Notes the bad field for the error log. A retry would fail too, so this adds Do Not Retry. */
static inline enum nvme_status request_set_error(struct request *request, enum nvme_status status,
						 size_t offset)
{
	request->error_location = (uint16_t)offset;
	return status | NVME_STATUS_DNR;
}

#define REQUEST_SET_ERROR(request, status, field) \
	request_set_error(request, status, offsetof(struct nvme_command, field))
#define REQUEST_BAD_FIELD(request, field) REQUEST_SET_ERROR(request, NVME_STATUS_INVALID_FIELD, field)

static inline enum nvme_status request_expect_length(struct request *request, uint64_t length)
{
	if (likely(request->length == length))
		return NVME_STATUS_SUCCESS;
	return REQUEST_SET_ERROR(request, NVME_STATUS_SGL_INVALID_LENGTH, dptr.sgl.length);
}

/* The checks of a command's data pointer that apply to every opcode. */
static ALWAYS_INLINE enum nvme_status request_check_data_pointer(struct request *request)
{
	enum nvme_direction direction = nvme_command_direction(&request->command);

	if (unlikely(request->length > request->queue->options->max_io_size))
		return REQUEST_BAD_FIELD(request, dptr.sgl.length);
	if (unlikely(direction == NVME_DATA_NONE || direction == NVME_DATA_BOTH) && request->length > 0)
		return REQUEST_SET_ERROR(request, NVME_STATUS_SGL_INVALID_LENGTH, dptr.sgl.length);
	if (unlikely(request->iov_count > 0 && direction != NVME_DATA_TO_CONTROLLER))
		return REQUEST_SET_ERROR(request, NVME_STATUS_SGL_INVALID_TYPE, dptr.sgl.type);
	return NVME_STATUS_SUCCESS;
}

/* Copies out of the host's data, which the caller knows to be long enough. */
static inline void request_read_data(const struct request *request, size_t offset, void *target,
				     size_t length)
{
	iov_gather(&(struct iov_cursor){ request->iov, offset }, target, length);
}

/* Asks the transport for the host's data. */
static inline void request_fetch(struct request *request)
{
	request_trace(request, TRACE_FETCH);
	request->queue->ops->fetch(request);
}

/* Points `iov` at the allocation's buffers. */
void request_use_allocation(struct request *request);

/* These end requests that wait only for us: for admission, for a fence or lock, or for a second half. */
void requests_cancel_waiting(struct queue *queue);
bool request_abort_waiting(struct queue *queue, uint16_t cid);
