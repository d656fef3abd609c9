/* The reactors append to the journal. The test's thread follows behind, and keeps what is durable at its
 * place. */
#include "crash_disk.h"

#include <stdlib.h>
#include <string.h>

#include "reactor/runtime.h"
#include "util/random.h"

#define UNFINISHED UINT32_MAX

struct command {
	struct list link;  /* Among the volatile writes. */
	uint32_t times[2]; /* Of its start and its end. */
	bool is_flush;
	bool is_fua;
	size_t first;
	size_t count;
	char data[][SECTOR];
};

struct event {
	struct list link;
	struct command *command;
	uint32_t time;
};

struct crash_disk {
	struct bdev *bdev;
	size_t capacity;
	pthread_mutex_t lock;
	uint64_t seed;
	char (*present)[SECTOR];
	struct list journal;

	uint32_t moment;
	char (*durable)[SECTOR];
	uint32_t *versions; /* The start of the write that each durable sector has. */
	struct list commands;
	const char **image;
};

struct channel {
	struct crash_disk *disk;
	struct reactor *reactor;
	struct list held;
	struct timer timer;
};

static _Atomic uint32_t now;

uint32_t crash_disk_now(void)
{
	return now;
}

static void note(struct crash_disk *disk, struct command *command, bool is_end)
{
	struct event *event = malloc(sizeof(*event));

	if (!event)
		abort();
	event->command = command;
	event->time = command->times[is_end] = ++now;
	list_append(&disk->journal, &event->link);
}

static void finish(struct crash_disk *disk, struct bdev_io *io)
{
	struct command *command = io->scratch.pointer;

	if (command) {
		memcpy(disk->present[command->first], command->data, command->count * SECTOR);
		note(disk, command, true);
	} else {
		iov_scatter(&(struct iov_cursor){ io->iov, 0 }, disk->present[io->block], bdev_io_length(io));
	}
	bdev_io_complete(io, NVME_STATUS_SUCCESS);
}

static void finish_some(struct timer *timer)
{
	struct channel *channel = container_of(timer, struct channel, timer);

	pthread_mutex_lock(&channel->disk->lock);
	list_for_each_safe(struct bdev_io, io, &channel->held, link) {
		if (random_below(&channel->disk->seed, 3) == 0) {
			list_remove(&io->link);
			finish(channel->disk, io);
		}
	}
	pthread_mutex_unlock(&channel->disk->lock);
	if (!list_is_empty(&channel->held))
		reactor_start_timer(channel->reactor, timer, 1, finish_some);
}

static void submit(void *state, struct bdev_io *io)
{
	struct channel *channel = state;

	list_append(&channel->held, &io->link);
	if (!timer_is_running(&channel->timer))
		reactor_start_timer(channel->reactor, &channel->timer, 1, finish_some);
	io->scratch.pointer = NULL;
	if (io->type == BDEV_IO_READ)
		return;

	size_t count = io->type == BDEV_IO_FLUSH ? 0 : io->block_count;
	struct command *command = malloc(sizeof(*command) + count * SECTOR);

	if (!command)
		abort();
	*command = (struct command){ .times[1] = UNFINISHED,
				     .is_flush = count == 0,
				     .is_fua = (io->flags & BDEV_IO_FUA) && io->type != BDEV_IO_UNMAP,
				     .first = count ? io->block : 0,
				     .count = count };
	memset(command->data, io->type == BDEV_IO_UNMAP ? STALE_BYTE : 0, count * SECTOR);
	if (io->type == BDEV_IO_WRITE)
		iov_gather(&(struct iov_cursor){ io->iov, 0 }, command->data, count * SECTOR);
	io->scratch.pointer = command;
	pthread_mutex_lock(&channel->disk->lock);
	note(channel->disk, command, false);
	pthread_mutex_unlock(&channel->disk->lock);
}

static int open_channel(void *user, struct bdev_channel *opened, void **state)
{
	struct channel *channel = *state;

	channel->disk = user;
	channel->reactor = opened->reactor;
	list_init(&channel->held);
	return 0;
}

static const struct bdev_module module = {
	.name = "crash",
	.product_name = "Crashing disk",
	.ops = { .submit = submit, .open_channel = open_channel, .state_size = sizeof(struct channel) },
};

struct crash_disk *crash_disk_create(size_t count, size_t capacity, const char *const *sectors,
				     bool has_cache, uint64_t seed)
{
	struct crash_disk *disk = malloc(sizeof(*disk));
	struct error error;

	if (!disk)
		abort();
	*disk = (struct crash_disk){ .bdev = malloc(sizeof(struct bdev)),
				     .capacity = capacity,
				     .lock = PTHREAD_MUTEX_INITIALIZER,
				     .seed = seed,
				     .present = malloc(capacity * SECTOR),
				     .durable = malloc(capacity * SECTOR),
				     .versions = calloc(capacity, sizeof(uint32_t)),
				     .image = calloc(capacity, sizeof(char *)) };
	if (!disk->bdev || !disk->present || !disk->durable || !disk->versions || !disk->image)
		abort();
	list_init(&disk->journal);
	list_init(&disk->commands);
	memset(disk->present, STALE_BYTE, capacity * SECTOR);
	for (size_t i = 0; sectors && i < count; i++)
		memcpy(disk->present[i], sectors[i], SECTOR);
	memcpy(disk->durable, disk->present, capacity * SECTOR);
	*disk->bdev = (struct bdev){ .user = disk,
				     .block_size = SECTOR,
				     .block_count = count,
				     .numa_node = -1,
				     .io_types = BDEV_IO_BIT(BDEV_IO_UNMAP + 1) - 1,
				     .write_cache = true,
				     .allows_write_cache = has_cache,
				     .native_fua = true };
	if (bdev_register(disk->bdev, &module, "disk", NULL, &error) < 0)
		abort();
	return disk;
}

struct bdev *crash_disk_bdev(const struct crash_disk *disk)
{
	return disk->bdev;
}

void crash_disk_free(struct crash_disk *disk)
{
	while (crash_disk_advance(disk, UINT32_MAX))
		continue;
	for (struct command *command; (command = list_pop(&disk->commands, struct command, link));)
		free(command);
	free(disk->present);
	free(disk->durable);
	free(disk->versions);
	free(disk->image);
	free(disk);
}

static void make_durable(struct crash_disk *disk, struct command *command)
{
	for (size_t i = 0; i < command->count; i++) {
		if (disk->versions[command->first + i] > command->times[0])
			continue;
		disk->versions[command->first + i] = command->times[0];
		memcpy(disk->durable[command->first + i], command->data[i], SECTOR);
	}
	list_remove(&command->link);
	free(command);
}

static void follow(struct crash_disk *disk, struct command *command)
{
	if (disk->moment == command->times[0]) {
		list_append(&disk->commands, &command->link);
		return;
	}
	list_for_each_safe(struct command, earlier, &disk->commands, link) {
		if (command->is_flush && earlier->times[1] < command->times[0])
			make_durable(disk, earlier);
	}
	if (command->is_flush || command->is_fua)
		make_durable(disk, command);
}

uint32_t crash_disk_advance(struct crash_disk *disk, uint32_t limit)
{
	pthread_mutex_lock(&disk->lock);

	struct event *event = list_first(&disk->journal, struct event, link);
	uint32_t time = event && event->time <= limit ? event->time : 0;

	if (time) {
		disk->moment = time;
		list_remove(&event->link);
		follow(disk, event->command);
		free(event);
	}
	pthread_mutex_unlock(&disk->lock);
	return time;
}

const char *const *crash_disk_cut(struct crash_disk *disk, enum crash crash, uint64_t *seed)
{
	uint64_t kept = 1 + random_below(seed, 7); /* Of 8. */

	for (size_t i = 0; i < disk->capacity; i++)
		disk->image[i] = disk->durable[i];
	pthread_mutex_lock(&disk->lock);
	list_for_each(struct command, command, &disk->commands, link) {
		bool is_safe = crash == CRASH_KILL && command->times[1] <= disk->moment;
		bool is_torn = !is_safe && random_below(seed, 6) == 0;

		if (!is_safe && !is_torn && random_below(seed, 8) >= kept)
			continue;
		for (size_t i = 0; i < command->count; i++) {
			if (disk->versions[command->first + i] < command->times[0] &&
			    (!is_torn || random_below(seed, 2)))
				disk->image[command->first + i] = command->data[i];
		}
	}
	pthread_mutex_unlock(&disk->lock);
	return disk->image;
}
