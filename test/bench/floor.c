/*
 * The most that the kernel's TCP allows: two pinned, polling processes exchange the bytes of NVMe/TCP reads
 * and writes over loopback, and do no protocol work. scripts/bench runs it.
 */
#include <errno.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tcp/receiver.h"
#include "tcp/socket.h"
#include "util/clock.h"
#include "util/random.h"
#include "util/text.h"

#define USAGE                                                                                      \
	"usage: floor CORE CORE MILLISECONDS                  prints nanoseconds per round trip\n" \
	"       floor CORE CORE MILLISECONDS BYTES READ_PERCENT DEPTH CONNECTIONS STORE_MIB\n"     \
	"                                                     prints I/Os per second\n"            \
	"The server has the first core. DEPTH is per connection. A store of 0 MiB is a null device.\n"

#define BATCH 128
#define MAX_CONNECTIONS 256
#define COMMAND sizeof(struct nvme_tcp_capsule_cmd)
#define ANSWER sizeof(struct nvme_tcp_data) /* A completion is as long as the header of data. */
#define RECEIVE_IN_PLACE (32 * KIB)	    /* Smaller blocks are cheaper to copy than to scatter. */
#define WARM_UP (30 * MILLISECOND)

static struct {
	uint64_t server_core, client_core, milliseconds, block, read_percent, depth, connections, store_mib;
} shape;

/* A place in one direction of a connection. Both ends can tell each message's length from its number. */
struct position {
	uint64_t message;
	size_t offset;
};

struct connection {
	int fd;
	bool client;
	uint64_t index;
	struct position sent;
	struct position received;
};

static struct connection connections[MAX_CONNECTIONS];
static _Alignas(4 * KIB) char scratch[TCP_SCRATCH_SIZE];
static char header[COMMAND];
static char *blocks;
static uint64_t block_count;

static void require(bool holds, const char *what)
{
	if (holds)
		return;
	perror(what);
	exit(EXIT_FAILURE);
}

static void pin(uint64_t core)
{
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(core, &only);
	require(sched_setaffinity(0, sizeof(only), &only) == 0, "floor: cannot use that core");
}

static size_t header_length(bool command)
{
	return command ? COMMAND : ANSWER;
}

/* The factor spreads the writes among the reads. */
static size_t data_length(bool command, uint64_t message)
{
	bool read = message * 37 % 100 < shape.read_percent;

	return read == command ? 0 : shape.block;
}

/* The client has a buffer for each I/O in flight. The server takes a random block of its store. */
static char *data_of(const struct connection *connection, uint64_t message)
{
	uint64_t seed = message * MAX_CONNECTIONS + connection->index;
	uint64_t index = connection->client ? connection->index * shape.depth + message % shape.depth
					    : random_below(&seed, block_count);

	return blocks + index * shape.block;
}

/* Describes the stream from `at` up to message `end`, in at most 2 * BATCH pieces. */
static size_t describe(const struct connection *connection, bool command, struct position at, uint64_t end,
		       struct iovec *pieces)
{
	size_t head = header_length(command);
	size_t count = 0;

	for (end = MIN(end, at.message + BATCH); at.message < end; at.message++, at.offset = 0) {
		size_t data = data_length(command, at.message);
		size_t done = at.offset > head ? at.offset - head : 0;

		if (at.offset < head)
			pieces[count++] = (struct iovec){ header, head - at.offset };
		if (data)
			pieces[count++] =
				(struct iovec){ data_of(connection, at.message) + done, data - done };
	}
	return count;
}

/* Moves over `length` bytes. If they are in `source`, their data is copied to where it belongs. */
static void advance(const struct connection *connection, bool command, struct position *at, size_t length,
		    const char *source)
{
	size_t head = header_length(command);

	for (size_t done = 0, piece; done < length; done += piece) {
		size_t whole = head + data_length(command, at->message);

		piece = MIN(length - done, (at->offset < head ? head : whole) - at->offset);
		if (source && at->offset >= head)
			memcpy(data_of(connection, at->message) + at->offset - head, source + done, piece);
		at->offset += piece;
		if (at->offset == whole)
			*at = (struct position){ at->message + 1, 0 };
	}
}

static uint64_t messages_due(const struct connection *connection)
{
	return connection->received.message + (connection->client ? shape.depth : 0);
}

static void transmit(struct connection *connection)
{
	struct iovec pieces[2 * BATCH];
	struct msghdr message = { .msg_iov = pieces };
	bool command = connection->client;

	while (connection->sent.message < messages_due(connection)) {
		size_t count =
			describe(connection, command, connection->sent, messages_due(connection), pieces);

		message.msg_iovlen = count;
		/* Headers alone go as one piece. */
		if (shape.read_percent == (command ? 100 : 0)) {
			pieces[0] = (struct iovec){ scratch, count * header_length(command) -
								     connection->sent.offset };
			message.msg_iovlen = 1;
		}

		ssize_t length = sendmsg(connection->fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);

		if (length <= 0)
			return;
		advance(connection, command, &connection->sent, (size_t)length, NULL);
	}
}

/* Returns false when the other end has gone. */
static bool receive(struct connection *connection)
{
	struct iovec pieces[2 * BATCH];
	bool command = !connection->client;
	bool keeps_data = connection->client ? shape.read_percent > 0 : shape.store_mib > 0;
	bool in_place = keeps_data && shape.block >= RECEIVE_IN_PLACE;
	uint64_t end = connection->received.message + MAX(1, sizeof(scratch) / shape.block);
	struct msghdr message = { .msg_iov = pieces };

	if (in_place)
		message.msg_iovlen = describe(connection, command, connection->received, end, pieces);

	ssize_t length = in_place ? recvmsg(connection->fd, &message, MSG_DONTWAIT)
				  : recv(connection->fd, scratch, sizeof(scratch), MSG_DONTWAIT);

	if (length <= 0)
		return length < 0 && errno == EAGAIN;
	advance(connection, command, &connection->received, (size_t)length,
		keeps_data && !in_place ? scratch : NULL);
	return true;
}

/* One pass over the connections. A single one is polled directly. */
static bool exchange(int epoll)
{
	struct epoll_event events[MAX_CONNECTIONS];
	int ready = 1;

	events[0].data.ptr = connections;
	if (shape.connections > 1)
		ready = epoll_wait(epoll, events, MAX_CONNECTIONS, 0);
	for (int i = 0; i < ready; i++) {
		if (!receive(events[i].data.ptr))
			return false;
		transmit(events[i].data.ptr);
	}
	for (uint64_t i = 0; i < shape.connections; i++) {
		if (connections[i].sent.message < messages_due(&connections[i]))
			transmit(&connections[i]);
	}
	return true;
}

static uint64_t completed(void)
{
	uint64_t count = 0;

	for (uint64_t i = 0; i < shape.connections; i++)
		count += connections[i].received.message;
	return count;
}

/* The time starts with the first answer, since the server may still be filling its store. */
static double ask(int epoll)
{
	while (!completed())
		require(exchange(epoll), "floor: the server has gone");
	for (uint64_t end = clock_now() + WARM_UP; clock_now() < end;)
		require(exchange(epoll), "floor: the server has gone");

	uint64_t before = completed();
	uint64_t start = clock_now();

	while (clock_now() < start + shape.milliseconds * MILLISECOND || completed() == before)
		require(exchange(epoll), "floor: the server has gone");
	return (double)(completed() - before) * SECOND / (double)(clock_now() - start);
}

static void connect_pair(int ends[2])
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t length = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	ends[1] = socket(AF_INET, SOCK_STREAM, 0);
	require(bind(listener, (struct sockaddr *)&address, length) == 0 && listen(listener, 1) == 0 &&
			getsockname(listener, (struct sockaddr *)&address, &length) == 0 &&
			connect(ends[1], (struct sockaddr *)&address, length) == 0,
		"floor: cannot connect");
	ends[0] = accept(listener, NULL, NULL);

	const struct tcp_tuning none = { 0 };
	struct error error;

	require(tcp_socket_prepare(ends[0], &none, &error) == 0 &&
			tcp_socket_prepare(ends[1], &none, &error) == 0,
		"floor: cannot accept");
	close(listener);
}

static void allocate_blocks(bool client)
{
	block_count = client ? shape.connections * shape.depth : MAX(1, shape.store_mib * MIB / shape.block);

	size_t size = ROUND_UP(block_count * shape.block, 2 * MIB);

	blocks = aligned_alloc(2 * MIB, size);
	require(blocks, "floor: no memory");
	madvise(blocks, size, MADV_HUGEPAGE);
	memset(blocks, 1, size);
}

static void measure_ios(void)
{
	int ends[MAX_CONNECTIONS][2];
	uint64_t count = shape.connections;

	for (uint64_t i = 0; i < count; i++)
		connect_pair(ends[i]);

	pid_t child = fork();
	bool client = child != 0;
	int epoll = epoll_create1(0);

	require(child >= 0 && epoll >= 0, "floor: cannot start the server");
	for (uint64_t i = 0; i < count; i++) {
		struct epoll_event event = { .events = EPOLLIN, .data.ptr = &connections[i] };

		connections[i] = (struct connection){ .fd = ends[i][client], .client = client, .index = i };
		close(ends[i][!client]);
		if (count > 1)
			require(epoll_ctl(epoll, EPOLL_CTL_ADD, ends[i][client], &event) == 0,
				"floor: epoll");
	}
	pin(client ? shape.client_core : shape.server_core);
	allocate_blocks(client);
	if (!client) {
		while (exchange(epoll))
			continue;
		return;
	}
	printf("%.1f\n", ask(epoll));
	for (uint64_t i = 0; i < count; i++)
		close(connections[i].fd);
	waitpid(child, NULL, 0);
}

static _Alignas(CACHE_LINE) _Atomic uint64_t ping;
static _Alignas(CACHE_LINE) _Atomic uint64_t pong;

static void *echo(void *unused)
{
	pin(shape.server_core);
	for (uint64_t seen = 0; seen != NEVER; pong = seen) {
		while (ping == seen)
			continue;
		seen = ping;
	}
	return NULL;
}

/* How far apart the two cores are. On a virtual machine that changes from second to second. */
static void measure_round_trip(void)
{
	pthread_t thread;
	uint64_t start = 0;
	uint64_t trips = 0;

	errno = pthread_create(&thread, NULL, echo, NULL);
	require(errno == 0, "floor: cannot start a thread");
	pin(shape.client_core);
	do {
		for (ping = ++trips; pong != trips;)
			continue;
		if (trips == 1)
			start = clock_now();
	} while (trips < 2 || clock_now() < start + shape.milliseconds * MILLISECOND);
	printf("%.0f\n", (double)(clock_now() - start) / (double)(trips - 1));
	ping = NEVER;
	pthread_join(thread, NULL);
}

int main(int count, char **arguments)
{
	const struct {
		uint64_t *value, least, most;
	} fields[] = {
		{ &shape.server_core, 0, CPU_SETSIZE - 1 },
		{ &shape.client_core, 0, CPU_SETSIZE - 1 },
		{ &shape.milliseconds, 1, 60000 },
		{ &shape.block, 512, MIB },
		{ &shape.read_percent, 0, 100 },
		{ &shape.depth, 1, 1024 },
		{ &shape.connections, 1, MAX_CONNECTIONS },
		{ &shape.store_mib, 0, 65536 },
	};
	bool valid = count == 4 || count == 1 + ARRAY_SIZE(fields);

	for (int i = 0; valid && i < count - 1; i++)
		valid = text_to_number(arguments[i + 1], fields[i].most, fields[i].value) &&
			*fields[i].value >= fields[i].least;
	if (!valid) {
		fputs(USAGE, stderr);
		return EXIT_FAILURE;
	}
	if (count == 4)
		measure_round_trip();
	else
		measure_ios();
	return EXIT_SUCCESS;
}
