/* Sizing a completion queue, polling it, and sleeping on it. */
#include "target/transport/rdma/poller.h"

#include <stdlib.h>

#include "target/transport/rdma/connection.h"

/* Devices round up to a power of two after adding one. Growing holds the queue's lock, so it is rare. */
#define FIRST_ENTRIES 16383U

static int take_completions(struct rdma_poller *poller)
{
	struct ibv_wc completions[RDMA_COMPLETIONS_PER_POLL];
	int count = ibv_poll_cq(poller->cq.cq, RDMA_COMPLETIONS_PER_POLL, completions);

	counter_add(&poller->counts[RDMA_POLLS], 1);
	/* A broken queue raises an asynchronous event, which ends its connections. */
	if (count <= 0) {
		counter_add(&poller->counts[RDMA_IDLE_POLLS], 1);
		return 0;
	}
	counter_add(&poller->counts[RDMA_COMPLETIONS], (uint64_t)count);
	rdma_exchange_on_completions(poller, completions, count);
	return count;
}

void rdma_poller_drain(struct rdma_poller *poller)
{
	for (uint32_t taken = 0; taken <= poller->promised; taken += RDMA_COMPLETIONS_PER_POLL) {
		if (take_completions(poller) < RDMA_COMPLETIONS_PER_POLL)
			return;
	}
}

static bool poll_source(struct source *source)
{
	return take_completions(container_of(source, struct rdma_poller, source)) > 0;
}

static bool arm_source(struct source *source)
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
		reactor_add_source(poller->reactor, &poller->source);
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
	if (--poller->attached == 0) {
		reactor_unwatch(poller->reactor, &poller->watch);
		reactor_remove_source(poller->reactor, &poller->source);
	}
}

static void free_poller(struct rdma_poller *poller)
{
	rdma_receive_queue_close(&poller->shared);
	rdma_cq_close(&poller->cq);
	free(poller);
}

/* A library that is older than its kernel driver may lack the shared queues that the device reports. */
static int share_receives(struct rdma_poller *poller, struct rdma_device *device, struct error *error)
{
	struct error failure;

	if (rdma_receive_queue_open_shared(&poller->shared, device, poller->reactor->numa_node, &failure) ==
	    0)
		return 0;
	if (failure.code != -EOPNOTSUPP) {
		*error = failure;
		return error->code;
	}
	rdma_receive_queue_close(&poller->shared);
	poller->shared = (struct rdma_receive_queue){ 0 };
	return 0;
}

static int open_poller(struct rdma_poller *poller, struct rdma_device *device, uint32_t entries,
		       struct error *error)
{
	const struct transport_options *options = &device->transport->transport.options;
	const struct ibv_device_attr *limits = &device->nic.limits;
	struct rdma_receive_queue *shared = &poller->shared;
	uint32_t most = (uint32_t)limits->max_cqe;

	if (!options->no_srq && limits->max_srq > 0)
		shared->size = MIN(MIN(options->max_srq_depth, (uint32_t)limits->max_srq_wr), most / 2);
	shared->batch = options->no_wr_batching ? 1 : MIN(shared->size / 8, RDMA_RECEIVE_BATCH);
	shared->counts = poller->counts = device->stats[poller->reactor->index].counts;
	poller->promised = shared->size + entries;
	if (poller->promised > most)
		return error_set(error, -ENOSPC,
				 "%s has no completion queue of %u entries; lower max_queue_depth",
				 device->nic.name, poller->promised);
	if (rdma_cq_open(&poller->cq, &device->nic, MAX(poller->promised, MIN(FIRST_ENTRIES, most)),
			 poller->reactor->index, error) < 0)
		return error->code;
	poller->source = (struct source){ .poll = poll_source, .arm = arm_source };
	poller->watch = (struct watch){ .ready = on_wakeup, .fd = poller->cq.channel->fd };
	return shared->size ? share_receives(poller, device, error) : 0;
}

static bool make_room(struct rdma_poller *poller, const struct rdma_device *device, uint32_t entries)
{
	uint64_t needed = (uint64_t)poller->promised + entries;
	uint64_t present = (uint64_t)poller->cq.cq->cqe;
	uint64_t wanted = MIN(MAX(needed, 2 * present + 1), (uint64_t)device->nic.limits.max_cqe);

	if (needed > present && (needed > wanted || ibv_resize_cq(poller->cq.cq, (int)wanted) != 0))
		return false;
	poller->promised = (uint32_t)needed;
	return true;
}

/* A reactor gets a second one only if the device cannot make the first any longer. */
struct rdma_poller *rdma_poller_get(struct rdma_device *device, struct reactor *reactor, uint32_t entries,
				    struct error *error)
{
	list_for_each(struct rdma_poller, known, &device->pollers, link) {
		if (known->reactor == reactor && make_room(known, device, entries)) {
			known->users++;
			return known;
		}
	}

	struct rdma_poller *poller = calloc(1, sizeof(*poller));

	if (!poller) {
		error_format(error, -ENOMEM, "out of memory");
		return NULL;
	}
	poller->reactor = reactor;
	poller->users = 1;
	rdma_chain_prepare(poller);
	if (open_poller(poller, device, entries, error) < 0) {
		free_poller(poller);
		return NULL;
	}
	list_append(&device->pollers, &poller->link);
	return poller;
}

void rdma_poller_put(struct rdma_poller *poller, uint32_t entries)
{
	poller->promised -= entries;
	if (--poller->users > 0)
		return;
	list_remove(&poller->link);
	free_poller(poller);
}
