/* Sizing a completion queue, polling it, and sleeping on it. */
#include "nvmf/transport/rdma/poller.h"

#include <stdlib.h>

#include "nvmf/transport/rdma/connection.h"
#include "util/cache_line.h"

/* Devices round up to a power of two after adding one. */
#define FIRST_ENTRIES 32767U

/*
 * The providers of iWARP devices (cxgb4, erdma) free a queue pair without the completion queue's lock, while
 * a poll may be looking at it. The others take that lock themselves.
 */
void rdma_poller_destroy_qp(struct rdma_poller *poller, struct ibv_qp *qp)
{
	pthread_mutex_lock(&poller->lock);
	ibv_destroy_qp(qp);
	pthread_mutex_unlock(&poller->lock);
}

/* Without this the scheduler would charge a reactor's whole load to its TCP queues. */
static OUT_OF_LINE void measure_completions(struct rdma_poller *poller, const struct ibv_wc *completions,
					    int count)
{
	uint64_t begun = clock_now();

	rdma_io_on_completions(poller, completions, count);
	counter_add(&poller->group->shared_time, clock_now() - begun);
}

/* Returns their number, or -EBUSY while the QP thread destroys a queue pair. */
static int take_completions(struct rdma_poller *poller)
{
	struct ibv_wc completions[RDMA_COMPLETIONS_PER_POLL];

	if (unlikely(poller->needs_lock) && pthread_mutex_trylock(&poller->lock) != 0)
		return -EBUSY;

	int count = ibv_poll_cq(poller->cq.cq, RDMA_COMPLETIONS_PER_POLL, completions);

	if (unlikely(poller->needs_lock))
		pthread_mutex_unlock(&poller->lock);
	counter_add(&poller->counts[RDMA_POLLS], 1);
	/* A broken queue raises an asynchronous event, which ends its connections. */
	if (count <= 0) {
		counter_add(&poller->counts[RDMA_IDLE_POLLS], 1);
		return 0;
	}
	counter_add(&poller->counts[RDMA_COMPLETIONS], (uint64_t)count);
	if (unlikely(atomic_load_explicit(&poller->group->measures_cost, memory_order_relaxed)))
		measure_completions(poller, completions, count);
	else
		rdma_io_on_completions(poller, completions, count);
	return count;
}

bool rdma_poller_drain(struct rdma_poller *poller)
{
	for (uint32_t taken = 0; taken <= poller->promised; taken += RDMA_COMPLETIONS_PER_POLL) {
		int count = take_completions(poller);

		if (count < RDMA_COMPLETIONS_PER_POLL)
			return count >= 0;
	}
	return true;
}

/* A queue that could not be polled counts as work, so that the reactor does not sleep on it. */
static bool poll_source(struct reactor_poller *source)
{
	return take_completions(container_of(source, struct rdma_poller, source)) != 0;
}

static bool arm_source(struct reactor_poller *source)
{
	return rdma_cq_arm(&container_of(source, struct rdma_poller, source)->cq);
}

static void on_wakeup(struct watch *watch, uint32_t events)
{
	rdma_cq_take_wakeup(&container_of(watch, struct rdma_poller, watch)->cq);
}

int rdma_poller_attach(struct rdma_poller *poller, struct rdma_connection *connection)
{
	struct rdma_connection **bucket = rdma_poller_bucket(poller, connection->qp_number);

	if (poller->attached == 0) {
		int result = reactor_watch(poller->reactor, &poller->watch, EPOLLIN);

		if (result < 0)
			return result;
		reactor_add_poller(poller->reactor, &poller->source);
	}
	poller->attached++;
	connection->next_in_bucket = *bucket;
	*bucket = connection;
	return 0;
}

void rdma_poller_detach(struct rdma_poller *poller, struct rdma_connection *connection)
{
	struct rdma_connection **place = rdma_poller_bucket(poller, connection->qp_number);

	while (*place && *place != connection)
		place = &(*place)->next_in_bucket;
	if (!*place)
		return;
	*place = connection->next_in_bucket;
	debug_assert(poller->attached > 0);
	if (--poller->attached == 0) {
		reactor_unwatch(poller->reactor, &poller->watch);
		reactor_remove_poller(poller->reactor, &poller->source);
	}
}

static void free_poller(struct rdma_poller *poller)
{
	if (poller->shared && --poller->shared->pollers == 0) {
		rdma_receive_queue_close(poller->shared);
		free(poller->shared);
	}
	rdma_cq_close(&poller->cq);
	pthread_mutex_destroy(&poller->lock);
	free(poller);
}

static int open_shared_receives(struct rdma_poller *poller, struct rdma_device *device, struct error *error)
{
	const struct transport_options *options = &device->transport->transport.options;
	const struct ibv_device_attr *limits = &device->nic.limits;
	struct rdma_receive_queue *shared = calloc_lines(1, sizeof(*shared));
	struct error failure;

	if (!shared)
		return error_set(error, -ENOMEM, "out of memory");
	poller->shared = shared;
	shared->pollers = 1;
	if (options->no_srq || limits->max_srq <= 0)
		return 0;
	shared->size =
		MIN(MIN(options->max_srq_depth, (uint32_t)limits->max_srq_wr), (uint32_t)limits->max_cqe / 2);
	shared->batch = options->no_wr_batching ? 1 : MIN(shared->size / 8, RDMA_RECEIVE_BATCH);
	shared->counts = poller->counts;
	if (shared->size == 0 ||
	    rdma_receive_queue_open_shared(shared, device, poller->reactor->numa_node, &failure) == 0)
		return 0;
	if (failure.code != -EOPNOTSUPP) {
		*error = failure;
		return error->code;
	}
	/* A library that is older than its kernel driver may lack the shared queues that the device reports.
	 */
	rdma_receive_queue_close(shared);
	*shared = (struct rdma_receive_queue){ .pollers = 1 };
	return 0;
}

/* `full` is the reactor's newest poller on this device, or NULL. Each is twice as long as the one before. */
static int open_poller(struct rdma_poller *poller, struct rdma_device *device, const struct rdma_poller *full,
		       uint32_t entries, struct error *error)
{
	uint32_t most = (uint32_t)device->nic.limits.max_cqe;
	uint32_t wanted = MIN(full ? 2 * (uint32_t)full->cq.cq->cqe + 1 : FIRST_ENTRIES, most);

	poller->counts = device->stats[poller->reactor->index].counts;
	poller->needs_lock = device->nic.is_iwarp;
	if (full) {
		poller->shared = full->shared;
		poller->shared->pollers++;
	} else if (open_shared_receives(poller, device, error) < 0) {
		return error->code;
	}
	poller->promised = poller->shared->size + entries;
	if (poller->promised > most)
		return error_set(error, -ENOSPC,
				 "%s has no completion queue of %u entries; lower max_queue_depth",
				 device->nic.name, poller->promised);
	if (rdma_cq_open(&poller->cq, &device->nic, MAX(poller->promised, wanted), poller->reactor->index,
			 error) < 0)
		return error->code;
	poller->source = (struct reactor_poller){ .poll = poll_source, .arm = arm_source };
	poller->watch = (struct watch){ .ready = on_wakeup, .fd = poller->cq.channel->fd };
	return 0;
}

/*
 * A completion queue is never resized. Providers hold its lock meanwhile, and bnxt_re unmaps the ring that is
 * in use if the kernel refuses.
 */
struct rdma_poller *rdma_poller_get(struct rdma_device *device, struct reactor *reactor, uint32_t entries,
				    struct error *error)
{
	const struct rdma_poller *full = NULL;

	list_for_each(struct rdma_poller, known, &device->pollers, link) {
		if (known->reactor != reactor)
			continue;
		if (known->promised + entries <= (uint32_t)known->cq.cq->cqe) {
			known->promised += entries;
			known->users++;
			return known;
		}
		full = known;
	}

	struct rdma_poller *poller = calloc(1, sizeof(*poller));

	if (!poller) {
		error_format(error, -ENOMEM, "out of memory");
		return NULL;
	}
	poller->reactor = reactor;
	poller->group = groups_at(reactor->index);
	poller->users = 1;
	pthread_mutex_init(&poller->lock, NULL);
	rdma_chain_prepare(poller);
	if (open_poller(poller, device, full, entries, error) < 0) {
		free_poller(poller);
		return NULL;
	}
	list_append(&device->pollers, &poller->link);
	return poller;
}

void rdma_poller_put(struct rdma_poller *poller, uint32_t entries)
{
	poller->promised -= entries;
	debug_assert(poller->users > 0);
	if (--poller->users > 0)
		return;
	list_remove(&poller->link);
	free_poller(poller);
}
