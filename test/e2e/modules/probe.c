/*
 * A module that uses what the example does not, as one on a storage library would: a RAM disk that is opened
 * on a worker, belongs to a "cluster", and whose I/O ends by each of the ways that there are, in turn.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <heddle/module.h>

#define BLOCK_SIZE 512UL
#define BLOCKS 2048UL
#define MAX_TRANSFER_BLOCKS 8
#define BAD_BLOCK (BLOCKS - 1)
#define STUCK_BLOCK (BLOCKS - 2)

struct disk {
	struct heddle_call *call;
	char *data;
};

struct channel {
	struct disk *disk;
	struct heddle_loop *loop;
	struct heddle_timer *timer;
	struct heddle_watch *watch;
	int fd;
	unsigned int turn;
	struct heddle_bdev_io *timed; /* Stacks, linked through the I/Os' slots. */
	struct heddle_bdev_io *signalled;
	struct heddle_bdev_io *stuck;
};

static char cluster[256]; /* Its settings, while there is one. */
static atomic_uint disks;

static void push(struct heddle_bdev_io **stack, struct heddle_bdev_io *io)
{
	*heddle_bdev_io_slot(io) = *stack;
	*stack = io;
}

static void complete_all(struct heddle_bdev_io **stack, int result)
{
	while (*stack) {
		struct heddle_bdev_io *io = *stack;

		*stack = *heddle_bdev_io_slot(io);
		heddle_bdev_io_complete(io, result);
	}
}

static void timer_expired(void *user)
{
	complete_all(&((struct channel *)user)->timed, 0);
}

static void fd_is_readable(void *user)
{
	struct channel *own = user;
	eventfd_t count;

	eventfd_read(own->fd, &count);
	complete_all(&own->signalled, 0);
}

static void dawdle(void *unused)
{
	usleep(100);
}

static void work_done(void *io)
{
	heddle_bdev_io_complete(io, 0);
}

static void *complete_from_thread(void *io)
{
	heddle_bdev_io_complete_async(io, 0);
	return NULL;
}

static void end_by_next_way(struct channel *own, struct heddle_bdev_io *io)
{
	unsigned int way = own->turn++ % 4;
	pthread_t thread;
	int result = 0;

	if (way == 0) {
		push(&own->timed, io);
		heddle_timer_start(own->timer, 100000);
	} else if (way == 1) {
		push(&own->signalled, io);
		eventfd_write(own->fd, 1);
	} else if (way == 2) {
		result = heddle_work_submit(own->loop, dawdle, work_done, io);
	} else {
		result = -pthread_create(&thread, NULL, complete_from_thread, io);
		if (result == 0)
			pthread_detach(thread);
	}
	if (result < 0)
		heddle_bdev_io_complete(io, result);
}

static bool differs(const char *data, const struct iovec *iov, uint32_t count)
{
	for (uint32_t i = 0; i < count; data += iov[i++].iov_len) {
		if (memcmp(data, iov[i].iov_base, iov[i].iov_len) != 0)
			return true;
	}
	return false;
}

static int transfer(char *data, const struct heddle_bdev_request *request)
{
	if (request->block_count > MAX_TRANSFER_BLOCKS)
		return -EINVAL;
	if (request->block == BAD_BLOCK)
		return -ENOSPC;
	if (differs(data, request->compare_iov, request->compare_iov_count))
		return -EILSEQ;
	for (const struct iovec *iov = request->iov; iov < request->iov + request->iov_count; iov++) {
		if (request->op == HEDDLE_BDEV_READ)
			memcpy(iov->iov_base, data, iov->iov_len);
		else
			memcpy(data, iov->iov_base, iov->iov_len);
		data += iov->iov_len;
	}
	return 0;
}

static void submit(void *state, struct heddle_bdev_io *io)
{
	struct heddle_bdev_request request = { .size = sizeof(request) };
	struct channel *own = state;
	int result = heddle_bdev_io_get(io, &request);

	if (result == 0)
		result = transfer(own->disk->data + request.block * BLOCK_SIZE, &request);
	if (result < 0)
		heddle_bdev_io_complete(io, result);
	else if (request.block == STUCK_BLOCK)
		push(&own->stuck, io);
	else
		end_by_next_way(own, io);
}

static void expedite(void *state)
{
	complete_all(&((struct channel *)state)->stuck, -EIO);
}

static void close_channel(void *state)
{
	struct channel *own = state;

	heddle_timer_destroy(own->timer);
	heddle_watch_destroy(own->watch);
	close(own->fd);
	free(own);
}

static int open_channel(void *user, struct heddle_bdev_channel *channel, void **state)
{
	struct channel *own = calloc(1, sizeof(*own));

	if (!own)
		return -ENOMEM;
	own->disk = user;
	own->loop = heddle_bdev_channel_loop(channel);
	own->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	int result = heddle_timer_create(own->loop, timer_expired, own, &own->timer);

	if (result == 0)
		result = heddle_watch_create(own->loop, own->fd, fd_is_readable, own, &own->watch);
	if (result < 0)
		close_channel(own);
	else
		*state = own;
	return result;
}

/* It hangs while the file $PROBE_HOLD exists. */
static void destroy(void *user)
{
	for (const char *hold = getenv("PROBE_HOLD"); hold && access(hold, F_OK) == 0;)
		usleep(10000);
	free(((struct disk *)user)->data);
	free(user);
	disks--;
}

static void open_disk(void *user)
{
	((struct disk *)user)->data = calloc(BLOCKS, BLOCK_SIZE);
	disks++;
}

static void disk_opened(void *user)
{
	static const struct heddle_bdev_ops ops = {
		.size = sizeof(ops),
		.open_channel = open_channel,
		.submit = submit,
		.expedite = expedite,
		.close_channel = close_channel,
		.destroy = destroy,
	};
	static const struct heddle_bdev_info info = {
		.size = sizeof(info),
		.flags = HEDDLE_BDEV_SHARED,
		.ops = HEDDLE_BDEV_OP(HEDDLE_BDEV_READ) | HEDDLE_BDEV_OP(HEDDLE_BDEV_WRITE) |
		       HEDDLE_BDEV_OP(HEDDLE_BDEV_COMPARE_AND_WRITE),
		.block_size = BLOCK_SIZE,
		.block_count = BLOCKS,
		.max_transfer_blocks = MAX_TRANSFER_BLOCKS,
		.max_compare_blocks = 1,
	};
	struct disk *disk = user;
	const char *image = heddle_call_string(disk->call, "image");
	const struct heddle_bdev_options options = {
		.size = sizeof(options),
		.name = "probe",
		.product_name = "Probe disk",
		.info = &info,
		.ops = &ops,
		.user = disk,
		.identity = image ? image : heddle_call_string(disk->call, "name"),
		.driver_specific = cluster,
	};

	if (!disk->data)
		heddle_call_fail(disk->call, -ENOMEM, "out of memory");
	if (!disk->data || heddle_bdev_create(disk->call, &options, NULL) < 0)
		destroy(disk);
}

static void run_create(struct heddle_call *call)
{
	struct disk *disk = cluster[0] ? calloc(1, sizeof(*disk)) : NULL;

	if (heddle_call_is_restoring(call))
		heddle_log(HEDDLE_LOG_NOTICE, "restoring a probe");
	if (disk)
		disk->call = call;
	if (disk && heddle_work_submit(heddle_control_loop(), open_disk, disk_opened, disk) == 0)
		return;
	free(disk);
	heddle_call_fail(call, -ENOENT, "there is no cluster");
}

static void run_join(struct heddle_call *call)
{
	snprintf(cluster, sizeof(cluster), "%s", heddle_call_string(call, "settings"));
	heddle_call_reply_string(call, "cluster0");
}

static int check_leave(struct heddle_call *call, struct heddle_error *error)
{
	snprintf(error->message, sizeof(error->message), "the cluster has disks");
	return disks > 0 ? -EBUSY : 0;
}

static void run_leave(struct heddle_call *call)
{
	cluster[0] = '\0';
	heddle_call_reply(call, "true");
}

static void run_show(struct heddle_call *call)
{
	heddle_call_reply(call, cluster[0] ? cluster : "null");
}

static void stop(void)
{
	heddle_log(HEDDLE_LOG_NOTICE, "the probe has stopped");
}

static const struct heddle_param disk_params[] = {
	{ "name", HEDDLE_PARAM_STRING, 0, NULL, "Default: probe." },
	{ "image", HEDDLE_PARAM_STRING, 0, NULL, "What the UUID follows from. Default: a given name." },
	{ 0 },
};

static const struct heddle_param cluster_params[] = {
	{ "name", HEDDLE_PARAM_STRING, 0, NULL, "Default: cluster0." },
	{ "settings", HEDDLE_PARAM_OBJECT, HEDDLE_PARAM_REQUIRED, NULL, "Anything." },
	{ "key", HEDDLE_PARAM_STRING, HEDDLE_PARAM_SECRET, NULL, "A secret." },
	{ "pin", HEDDLE_PARAM_STRING, HEDDLE_PARAM_SECRET, NULL, "One whose name does not say so." },
	{ 0 },
};

static const struct heddle_param name_only[] = {
	{ "name", HEDDLE_PARAM_STRING, HEDDLE_PARAM_REQUIRED, NULL, "Which one." },
	{ 0 },
};

static const struct heddle_method methods[] = {
	{ "bdev_probe_create", "Make a disk.", NULL, disk_params, HEDDLE_EFFECT_CREATE, .run = run_create },
	{ "bdev_probe_delete", "Delete a disk.", NULL, name_only, HEDDLE_EFFECT_DELETE, .run = NULL },
	{ "bdev_probe_join", "Join.", NULL, cluster_params, HEDDLE_EFFECT_CREATE, "cluster",
	  .run = run_join },
	{ "bdev_probe_leave", "Leave.", NULL, name_only, HEDDLE_EFFECT_DELETE, "cluster", check_leave,
	  run_leave },
	{ "bdev_probe_get_cluster", "Show the cluster's settings.", .run = run_show },
	{ 0 },
};

HEDDLE_MODULE(.name = "probe", .methods = methods, .stop = stop);
