/* Commands into a ring and completions out of it; sleeping until its interrupt. */
#include <errno.h>
#include <sys/eventfd.h>

#include "host/transport/pcie.h"
#include "util/trace.h"

#include <rte_io.h>

/* About what a thread loses to an interrupt that it does not need. */
#define INTERRUPT_COST MICROSECOND
#define MAX_POLLS_TO_MASK 4096U

/* For a device without MSI-X. Its admin queue always holds a request for events. */
#define ADMIN_POLL_INTERVAL (10 * MILLISECOND)

static inline uint32_t wrap(uint32_t index, uint32_t size)
{
	return index >= size ? index - size : index;
}

static inline bool is_stopped(const struct pcie_ring *ring)
{
	return atomic_load_explicit(&ring->stopped, memory_order_relaxed);
}

void pcie_submit(struct host_transport_queue *base, struct host_request *request)
{
	struct pcie_queue *queue = pcie_queue_of(base);

	debug_assert(queue->outstanding < base->depth);
	queue->unsent[wrap(queue->unsent_first + queue->unsent_count++, base->depth)] = request;
	queue->outstanding++;
}

/* Room is short only on a shared ring. Nothing may come between the two commands of a fused pair. */
static inline bool has_room(const struct pcie_ring *ring, const struct host_request *request)
{
	return ring->in_flight + ((request->command.flags & NVME_FUSE) == NVME_FUSE_FIRST) < ring->size - 1;
}

static OUT_OF_LINE void trace_posting(const struct pcie_ring *ring, const struct host_request *request,
				      const struct nvme_command *command)
{
	trace_record(TRACE_NVME_PCIE, TRACE_BEGIN, request,
		     &(struct trace_entry){
			     .opcode = command->opcode,
			     .qid = ring->id,
			     .cid = from_le16(command->cid),
			     .nsid = from_le32(command->nsid),
			     .length = request->length,
			     .block = ring->id ? from_le64(command->rw.slba) : 0,
		     });
}

static void post(struct pcie_queue *queue)
{
	struct pcie_ring *ring = queue->ring;
	uint32_t before = queue->unsent_count;

	while (queue->unsent_count > 0 && has_room(ring, queue->unsent[queue->unsent_first])) {
		const struct host_request *request = queue->unsent[queue->unsent_first];
		struct nvme_command *command = &ring->commands[ring->tail];

		*command = request->command;
		command->cid = to_le16(queue->base.abort_first_cid + from_le16(request->command.cid));
		if (request->length > 0 && unlikely(!pcie_set_dptr(queue, request, command))) {
			queue->has_unmapped_buffer = true;
			break;
		}
		if (trace_is_on(TRACE_NVME_PCIE))
			trace_posting(ring, request, command);
		ring->tail = wrap(ring->tail + 1, ring->size);
		ring->in_flight++;
		queue->unsent_first = wrap(queue->unsent_first + 1, queue->base.depth);
		queue->unsent_count--;
	}
	queue->needs_room = queue->unsent_count > 0;
	ring->has_waiters |= queue->needs_room;
	if (queue->unsent_count != before) {
		/* This write waits for the commands, their lists and their data. */
		rte_write32(htole32(ring->tail), ring->tail_doorbell);
		queue->base.posts++;
	}
}

void pcie_flush(struct host_transport_queue *base)
{
	struct pcie_queue *queue = pcie_queue_of(base);

	pcie_ring_lock(queue->ring);
	if (likely(!is_stopped(queue->ring)))
		post(queue);
	pcie_ring_unlock(queue->ring);
}

static void set_sleeping(struct pcie_queue *queue, bool sleeping)
{
	queue->ring->sleepers += sleeping - queue->sleeping;
	queue->sleeping = sleeping;
}

static void wake(struct pcie_queue *queue)
{
	if (queue->sleeping)
		eventfd_write(queue->wake_fd, 1);
	set_sleeping(queue, false);
}

static inline void complete(struct pcie_queue *queue, const struct nvme_completion *completion)
{
	struct host_request *request =
		host_request_find(&queue->base, from_le16(completion->cid) - queue->base.abort_first_cid);

	if (unlikely(!request)) {
		queue->ring->has_protocol_error = true;
		return;
	}
	debug_assert(queue->outstanding > 0);
	queue->outstanding--;
	trace_end(TRACE_NVME_PCIE, request, nvme_completion_status(completion));
	host_request_complete(&queue->base, request, nvme_completion_status(completion),
			      from_le64(completion->result));
}

static void park(struct pcie_ring *ring, const struct nvme_completion *completion)
{
	uint32_t block = from_le16(completion->cid) / PCIE_CID_BLOCK;
	struct pcie_queue *owner = block < PCIE_CID_BLOCKS ? ring->owners[block] : NULL;

	if (!owner || owner->parked_count == owner->base.depth) {
		ring->has_protocol_error = true;
		return;
	}
	owner->parked[owner->parked_count++] = *completion;
	wake(owner);
}

static inline bool has_completion(const struct pcie_ring *ring)
{
	const volatile uint8_t *entry = (const uint8_t *)&ring->completions[ring->head];

	return (entry[offsetof(struct nvme_completion, status)] & NVME_COMPLETION_PHASE) == ring->phase;
}

static void wake_waiters(struct pcie_ring *ring)
{
	ring->has_waiters = false;
	list_for_each(struct pcie_queue, queue, &ring->queues, link) {
		if (queue->needs_room)
			wake(queue);
	}
}

/* Completes what the device has written for `self`, and parks the rest. Returns whether there was any. */
static inline bool drain(struct pcie_ring *ring, struct pcie_queue *self)
{
	uint32_t before = ring->in_flight;

	for (; ring->in_flight > 0 && has_completion(ring); ring->in_flight--) {
		const struct nvme_completion *completion = &ring->completions[ring->head];

		rte_io_rmb(); /* The entry and the data are read after the phase. */
		if (self &&
		    (uint16_t)(from_le16(completion->cid) - self->base.abort_first_cid) < self->base.depth)
			complete(self, completion);
		else
			park(ring, completion);
		ring->head = wrap(ring->head + 1, ring->size);
		ring->phase ^= ring->head == 0;
	}
	if (ring->in_flight == before)
		return false;
	rte_io_rmb(); /* The entries have been read before the device may reuse them. */
	rte_write32_relaxed(htole32(ring->head), ring->head_doorbell);
	if (unlikely(ring->has_waiters))
		wake_waiters(ring);
	return true;
}

static void mask(struct pcie_ring *ring)
{
	if (!ring->masked && ring->interrupt_fd >= 0) {
		env_pci_mask_vector(&ring->endpoint->device, ring->id, true);
		ring->masked = true;
	}
}

/*
 * A hypervisor emulates the MSI-X table, and reroutes the interrupt at each change of a mask. So a vector is
 * masked only when its interrupts have cost as much as the two writes will. That limit at most doubles each
 * time, since a write also seems slow if the thread is preempted.
 */
static void unmask(struct pcie_ring *ring)
{
	if (!ring->masked)
		return;

	uint64_t start = clock_now();

	env_pci_mask_vector(&ring->endpoint->device, ring->id, false);

	uint64_t polls = MAX(2 * (clock_now() - start) / INTERRUPT_COST, PCIE_MIN_POLLS_TO_MASK);

	ring->polls_to_mask = (uint32_t)MIN(polls, MIN(2 * ring->polls_to_mask, MAX_POLLS_TO_MASK));
	ring->masked = false;
}

int pcie_reap(struct pcie_queue *queue, struct error *error)
{
	struct pcie_ring *ring = queue->ring;

	/* Whoever holds the lock is draining the ring, or soon done. */
	if (queue->outstanding == 0 || (ring->shared && pthread_mutex_trylock(&ring->lock) != 0))
		return 0;
	set_sleeping(queue, false);
	for (uint32_t i = 0; i < queue->parked_count; i++)
		complete(queue, &queue->parked[i]);
	queue->parked_count = 0;
	if (likely(!is_stopped(ring))) {
		if (drain(ring, queue) && ++ring->busy_polls >= ring->polls_to_mask && ring->sleepers == 0)
			mask(ring);
		if (queue->needs_room)
			post(queue);
	}

	bool has_protocol_error = ring->has_protocol_error;

	pcie_ring_unlock(ring);
	if (unlikely(has_protocol_error))
		return error_set(error, -EPROTO, "the device completed a command that it did not have");
	if (unlikely(queue->has_unmapped_buffer))
		return error_set(error, -EFAULT, "memory was deregistered while I/O on it was outstanding");
	return 0;
}

/* Whoever clears the interrupt drains the ring afterwards, so that no other sleeper misses its completion. */
uint64_t pcie_prepare_sleep(struct pcie_queue *queue)
{
	struct pcie_ring *ring = queue->ring;
	bool waits = queue->outstanding > 0;
	bool has_work = false;
	eventfd_t count;

	/* An idle queue is not woken for those with which it shares the ring. */
	bool uses_interrupt = queue->interrupt_fd >= 0 && (waits || !ring->shared);

	queue->base.pollfds[0] =
		(struct pollfd){ .fd = queue->interrupt_fd, .events = uses_interrupt ? POLLIN : 0 };
	if (uses_interrupt)
		eventfd_read(queue->interrupt_fd, &count);
	if (!waits)
		return NEVER;
	pcie_ring_lock(ring);
	set_sleeping(queue, false);
	if (!is_stopped(ring)) {
		ring->busy_polls = 0;
		unmask(ring);
		drain(ring, NULL);
		has_work = queue->needs_room && has_room(ring, queue->unsent[queue->unsent_first]);
		ring->has_waiters |= queue->needs_room;
	}
	has_work |= queue->parked_count > 0 || ring->has_protocol_error || queue->has_unmapped_buffer;
	set_sleeping(queue, !has_work);
	pcie_ring_unlock(ring);
	if (has_work)
		return 0;
	if (!uses_interrupt)
		return queue->id == 0 ? ADMIN_POLL_INTERVAL : 0;
	return NEVER;
}
