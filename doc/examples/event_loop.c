/* Reads the first MiB of several subsystems at once, from an epoll loop that sleeps while it waits. */
#include <heddle/heddle.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#define MAX_DISKS 8
#define DEPTH 4
#define IO_SIZE 16384
#define TOTAL (1 << 20)

struct disk {
	struct heddle_controller *controller;
	struct heddle_namespace *ns;
	struct heddle_queue *queue;
	uint64_t requested;
	uint64_t received;
	char buffers[DEPTH][IO_SIZE];
};

static int fail(const char *message)
{
	fprintf(stderr, "%s\n", message);
	return 1;
}

static int read_next(struct disk *disk, void *buffer)
{
	struct heddle_io io = { .op = HEDDLE_OP_READ, .ns = disk->ns, .buffer = buffer, .user = buffer };

	if (disk->requested == TOTAL)
		return 0;
	io.offset = disk->requested;
	io.length = IO_SIZE;
	disk->requested += IO_SIZE;

	int result = heddle_queue_submit(disk->queue, &io);

	return result ? fail(strerror(-result)) : 0;
}

static int start(struct disk *disk, struct heddle_context *context, const char *transport, int epoll)
{
	struct epoll_event event = { .events = EPOLLIN, .data.ptr = disk };
	struct heddle_error error;

	if (heddle_connect(context, transport, NULL, &disk->controller, &error) ||
	    heddle_queue_create(disk->controller, NULL, &disk->queue, &error))
		return fail(error.message);
	disk->ns = heddle_namespace_next(disk->controller, NULL);
	if (!disk->ns)
		return fail("the subsystem has no namespace");
	if (epoll_ctl(epoll, EPOLL_CTL_ADD, heddle_queue_fd(disk->queue), &event))
		return fail(strerror(errno));
	for (int i = 0; i < DEPTH; i++) {
		if (read_next(disk, disk->buffers[i]))
			return 1;
	}
	return 0;
}

static int reap(struct disk *disk)
{
	struct heddle_completion completions[DEPTH];
	int count = heddle_queue_poll(disk->queue, completions, DEPTH);
	char cause[256];

	for (int i = 0; i < count; i++) {
		if (completions[i].error) {
			heddle_completion_describe(disk->controller, &completions[i], cause, sizeof(cause));
			return fail(cause);
		}
		disk->received += IO_SIZE;
		if (read_next(disk, completions[i].user))
			return 1;
	}
	return 0;
}

static int loop(struct disk *disks, int count, int epoll)
{
	for (;;) {
		struct epoll_event events[MAX_DISKS];
		int timeout = HEDDLE_FOREVER;
		int finished = 0;

		/* Poll every queue: its deadline may have come, though its descriptor is not ready. */
		for (int i = 0; i < count; i++) {
			if (reap(&disks[i]))
				return 1;
			finished += disks[i].received == TOTAL;
		}
		if (finished == count)
			return 0;
		/* Arm last. That sends what is queued, and says how long we may sleep. */
		for (int i = 0; i < count; i++) {
			int limit = heddle_queue_arm(disks[i].queue);

			if (limit != HEDDLE_FOREVER && (timeout == HEDDLE_FOREVER || limit < timeout))
				timeout = limit;
		}
		if (epoll_wait(epoll, events, MAX_DISKS, timeout) < 0 && errno != EINTR)
			return fail(strerror(errno));
	}
}

int main(int argc, char **argv)
{
	static struct disk disks[MAX_DISKS];
	struct heddle_context *context;
	struct heddle_error error;
	int count = argc - 1;

	if (count < 1 || count > MAX_DISKS)
		return fail("usage: event_loop TRANSPORT...");
	if (heddle_context_create(NULL, &context, &error))
		return fail(error.message);

	int epoll = epoll_create1(0);
	int failed = epoll < 0 ? fail(strerror(errno)) : 0;

	for (int i = 0; i < count && !failed; i++)
		failed = start(&disks[i], context, argv[i + 1], epoll);
	if (!failed)
		failed = loop(disks, count, epoll);
	for (int i = 0; i < count; i++) {
		printf("Disk %d: read %llu bytes\n", i, (unsigned long long)disks[i].received);
		heddle_queue_destroy(disks[i].queue);
	}
	heddle_context_destroy(context);
	if (epoll >= 0)
		close(epoll);
	return failed;
}
