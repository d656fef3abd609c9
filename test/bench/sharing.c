/*
 * Every reactor runs commands of one kind after another, at depth 1, each on a block of its own of one RAM
 * disk. The reactors are not pinned, so there may be more than cores. sharing.py watches their memory
 * accesses.
 *
 * usage: sharing REACTORS      prints "begin ADDRESS SIZE", which is this file's own shared memory, and
 *                              "end MESSAGES COMMANDS KIND" around the commands that count
 */
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "loop.h"
#include "module/malloc/malloc.h"
#include "util/text.h"

#define MAX_REACTORS 64
#define COMMANDS 16 /* Of each reactor, in each round. */
#define BLOCKS (2 * MAX_REACTORS)

static const struct kind {
	const char *name;
	uint8_t opcode;
	uint64_t first_block;
} kinds[] = {
	{ "Read", NVME_NVM_READ, 0 },
	{ "Write", NVME_NVM_WRITE, 0 },
	{ "Failed command", NVME_NVM_READ, BLOCKS },
	{ "Compare and Write", NVME_NVM_COMPARE, 0 },
	{ "Write to a block of a Compare and Write", NVME_NVM_WRITE, 0 },
	{ "Write to another block of that disk", NVME_NVM_WRITE, MAX_REACTORS },
};

static struct host {
	_Alignas(CACHE_LINE) struct loop *loop;
	struct message begin;
	struct task next;
	unsigned int commands_left;
	unsigned int unanswered;
	uint8_t zeros[BLOCK_SIZE];
} hosts[MAX_REACTORS];

/* Each kind has two rounds, and the first only warms up. */
static struct {
	_Alignas(CACHE_LINE) atomic_uint arrivals;
	atomic_uint messages;
	unsigned int round;
	pthread_barrier_t barrier;
} shared;

// NOLINTBEGIN(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)
__typeof__(reactor_send) __real_reactor_send, __wrap_reactor_send;
__typeof__(pthread_attr_setaffinity_np) __wrap_pthread_attr_setaffinity_np;
int __wrap_cpuset_check_usable(const cpu_set_t *set, struct error *error);

void __wrap_reactor_send(struct reactor *reactor, struct message *message,
			 void (*run)(struct message *message))
{
	shared.messages++;
	__real_reactor_send(reactor, message, run);
}

int __wrap_pthread_attr_setaffinity_np(pthread_attr_t *attributes, size_t size, const cpu_set_t *set)
{
	return 0;
}

int __wrap_cpuset_check_usable(const cpu_set_t *set, struct error *error)
{
	return 0;
}
// NOLINTEND(bugprone-reserved-identifier, cert-dcl37-c, cert-dcl51-cpp)

/* Not dprintf(), whose lock and list of files would be shared lines. */
static PRINTF_LIKE(1) void say(const char *format, ...)
{
	char line[128];
	va_list arguments;

	va_start(arguments, format);
	int length = vsnprintf(line, sizeof(line), format, arguments);

	va_end(arguments);
	if (write(STDOUT_FILENO, line, (size_t)length) != length)
		_Exit(1);
}

static const struct kind *current_kind(void)
{
	return &kinds[(shared.round - 1) / 2];
}

static void send_command(struct host *host, uint16_t cid, uint8_t opcode, uint8_t fuse)
{
	struct request *request = &host->loop->requests[cid];

	request->command = (struct nvme_command){
		.opcode = opcode, .flags = NVME_PSDT_SGL | fuse, .cid = to_le16(cid), .nsid = to_le32(1)
	};
	request->command.rw.slba = to_le64(current_kind()->first_block + (uint64_t)(host - hosts));
	request->length = BLOCK_SIZE;
	request->iov[0] = (struct iovec){ host->zeros, BLOCK_SIZE };
	request->iov_count = opcode != NVME_NVM_READ;
	request_receive(request, NVME_STATUS_SUCCESS);
}

static void begin_round(struct message *message)
{
	struct host *host = container_of(message, struct host, begin);
	int place = pthread_barrier_wait(&shared.barrier);

	if (place == PTHREAD_BARRIER_SERIAL_THREAD && shared.round % 2 == 0) {
		shared.messages = 0;
		say("begin %p %zu\n", (void *)&shared, sizeof(shared));
	}
	pthread_barrier_wait(&shared.barrier);
	host->commands_left = COMMANDS;
	reactor_defer(host->loop->queue.reactor, &host->next);
}

/* The last reactor to arrive ends the round, and begins the next. */
static void arrive(void)
{
	unsigned int count = runtime_reactor_count();

	if (++shared.arrivals % count != 0)
		return;
	if (shared.round > 0 && shared.round % 2 == 0)
		say("end %u %u %s\n", shared.messages, count * COMMANDS, current_kind()->name);
	if (shared.round++ == 2 * ARRAY_SIZE(kinds))
		_Exit(0);
	for (unsigned int i = 0; i < count; i++)
		reactor_send(runtime_reactor(i), &hosts[i].begin, begin_round);
}

static void send_next(struct task *task)
{
	struct host *host = container_of(task, struct host, next);
	struct loop *loop = host->loop;
	bool is_fused = current_kind()->opcode == NVME_NVM_COMPARE;

	while (loop->answered_end > loop->answered)
		request_release(*--loop->answered_end);
	if (host->commands_left-- == 0) {
		arrive();
		return;
	}
	host->unanswered = 1 + is_fused;
	send_command(host, 0, current_kind()->opcode, is_fused ? NVME_FUSE_FIRST : 0);
	if (is_fused)
		send_command(host, 1, NVME_NVM_WRITE, NVME_FUSE_SECOND);
}

static void respond(struct request *request)
{
	struct host *host = &hosts[request->queue->reactor->index];

	if (!request->status == (current_kind()->first_block >= BLOCKS))
		fail_with_status(request);
	*host->loop->answered_end++ = request;
	if (--host->unanswered == 0)
		reactor_defer(request->queue->reactor, &host->next);
}

static void start(struct loop *loop)
{
	static const struct transport_ops ops = { .respond = respond };
	struct host *host = &hosts[loop->queue.reactor->index];

	loop->queue.ops = &ops;
	host->loop = loop;
	host->next.run = send_next;
	arrive();
}

static struct bdev *create_ram_disk(void)
{
	const struct bdev_malloc_options options = {
		.name = "ram", .block_size = BLOCK_SIZE, .block_count = BLOCKS, .numa_node = -1
	};
	struct bdev *bdev;
	struct error error;

	need(bdev_malloc_create(&options, &bdev, &error), &error);
	return bdev;
}

int main(int argc, char **argv)
{
	struct runtime_options options = { 0 };
	struct error error;
	uint64_t count;

	if (argc != 2 || !text_to_number(argv[1], MAX_REACTORS, &count) || count == 0) {
		fprintf(stderr, "usage: sharing REACTORS      from 1 to %d\n", MAX_REACTORS);
		return 2;
	}
	for (uint64_t i = 0; i < count; i++)
		CPU_SET(i, &options.cores);
	pthread_barrier_init(&shared.barrier, NULL, (unsigned int)count);
	need(runtime_start(&options, &error), &error);
	loop_run(create_ram_disk, start);
}
