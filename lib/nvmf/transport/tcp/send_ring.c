/*
 * With MSG_DONTWAIT a send ends within its submission, so nothing stays in a ring. Whatever a ring has not
 * sent, for any reason, is left to the connection's own system call.
 */
#include "nvmf/transport/tcp/send_ring.h"

#include <stdlib.h>

#include <liburing.h>

#include "reactor/runtime.h"
#include "util/cache_line.h"

#define DEPTH 16U

/* With fewer sockets ready in a pass, there is too little to share. */
#define MIN_READY_SOCKETS 4

struct send {
	struct connection *connection;
	int result;
	struct msghdr message;
	struct tcp_batch batch;
};

struct send_ring {
	_Alignas(CACHE_LINE) struct io_uring uring;
	bool is_retired; /* It holds entries that the kernel did not take, and must never see. */
	struct list waiting;
	struct task submit;
	struct send *sends;
};

static void prepare(struct send_ring *ring, struct send *send, struct connection *connection)
{
	struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);

	tcp_sender_prepare(&connection->sender, &send->batch);
	send->connection = connection;
	send->result = 0;
	send->message = (struct msghdr){ .msg_iov = send->batch.iov, .msg_iovlen = send->batch.count };
	io_uring_prep_sendmsg(entry, connection->watch.fd, &send->message, MSG_DONTWAIT | MSG_NOSIGNAL);
	io_uring_sqe_set_data(entry, send);
}

static void run_sends(struct send_ring *ring, unsigned int count)
{
	int taken = io_uring_submit(&ring->uring);

	ring->is_retired = taken != (int)count;
	while (taken > 0) {
		struct io_uring_cqe *entry;

		if (io_uring_wait_cqe(&ring->uring, &entry) < 0)
			continue;
		((struct send *)io_uring_cqe_get_data(entry))->result = entry->res;
		io_uring_cqe_seen(&ring->uring, entry);
		taken--;
	}
}

static void submit(struct task *task)
{
	struct send_ring *ring = container_of(task, struct send_ring, submit);

	while (!list_is_empty(&ring->waiting)) {
		unsigned int count = 0;

		for (struct connection *connection;
		     count < DEPTH &&
		     (connection = list_pop(&ring->waiting, struct connection, send_link));) {
			if (ring->is_retired || tcp_sender_is_idle(&connection->sender))
				connection_send_soon(connection);
			else
				prepare(ring, &ring->sends[count++], connection);
		}
		if (count > 0)
			run_sends(ring, count);
		for (unsigned int i = 0; i < count; i++)
			connection_send_rest(ring->sends[i].connection, ring->sends[i].result);
	}
}

bool send_ring_take(struct send_ring *rings, struct connection *connection)
{
	struct reactor *reactor = connection->queue.reactor;
	struct send_ring *ring = &rings[reactor->index];
	const struct tcp_sender *sender = &connection->sender;
	const struct tcp_output *first = list_first(&sender->queue, struct tcp_output, link);

	if (list_is_linked(&connection->send_link))
		return true;
	if (reactor->last_event_count < MIN_READY_SOCKETS || !first || sender->tls || sender->zerocopy ||
	    sender->has_backlog || ring->is_retired)
		return false;
	reactor->turn_bytes += first->data_length;
	list_append(&ring->waiting, &connection->send_link);
	reactor_defer(reactor, &ring->submit);
	return true;
}

void send_rings_destroy(struct send_ring *rings)
{
	for (unsigned int i = 0; rings && i < runtime_reactor_count() && rings[i].sends; i++) {
		io_uring_queue_exit(&rings[i].uring);
		free(rings[i].sends);
	}
	free(rings);
}

struct send_ring *send_rings_create(void)
{
	struct send_ring *rings = calloc_lines(runtime_reactor_count(), sizeof(*rings));

	for (unsigned int i = 0; rings && i < runtime_reactor_count(); i++) {
		struct send *sends = malloc(DEPTH * sizeof(*sends));

		if (!sends || io_uring_queue_init(DEPTH, &rings[i].uring, 0) < 0) {
			free(sends);
			send_rings_destroy(rings);
			return NULL;
		}
		rings[i].sends = sends;
		rings[i].submit.run = submit;
		list_init(&rings[i].waiting);
	}
	return rings;
}
