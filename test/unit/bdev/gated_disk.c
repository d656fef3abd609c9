/* The gated disk, and the helpers of the tests that use it. */
#include "gated_disk.h"

#include <errno.h>
#include <stdlib.h>

struct gated_channel {
	struct gated_disk *disk;
	struct list held;
	uint64_t seed;
};

/* Each I/O takes effect at one instant, whichever reactor it is on. */
static pthread_mutex_t media_mutex = PTHREAD_MUTEX_INITIALIZER;

static void move_blocks(struct gated_disk *disk, const struct bdev_io *io)
{
	struct iov_cursor cursor = { io->iov, 0 };
	char block[512];

	pthread_mutex_lock(&media_mutex);
	for (uint64_t i = io->block; i < io->block + io->block_count; i++) {
		if (io->type == BDEV_IO_READ) {
			iov_scatter(&cursor, disk->data[i], sizeof(block));
			continue;
		}
		iov_gather(&cursor, block, sizeof(block));
		if (disk->before_write)
			disk->before_write(disk->data[i], block);
		memcpy(disk->data[i], block, sizeof(block));
	}
	pthread_mutex_unlock(&media_mutex);
}

static void execute(struct gated_disk *disk, struct bdev_io *io)
{
	bool fails = disk->failed_types & BDEV_IO_BIT(io->type);

	if (io->type == BDEV_IO_FLUSH)
		disk->flushes++;
	else if (!fails)
		move_blocks(disk, io);
	bdev_io_complete(io, fails ? bdev_status_from_errno(-EIO, io->type) : NVME_STATUS_SUCCESS);
}

static void submit(void *state, struct bdev_io *io)
{
	struct gated_channel *own = state;

	if (own->disk->held_types & BDEV_IO_BIT(io->type)) {
		list_append(&own->held, &io->link);
		own->disk->held++;
	} else {
		execute(own->disk, io);
	}
}

static void reconfigure(void *state)
{
	struct gated_channel *own = state;
	struct gated_disk *disk = own->disk;

	list_for_each_safe(struct bdev_io, io, &own->held, link) {
		if ((disk->held_types & BDEV_IO_BIT(io->type)) &&
		    !(disk->shuffle_seed && random_below(&own->seed, 2)))
			continue;
		list_remove(&io->link);
		disk->held--;
		execute(disk, io);
	}
}

static int open_channel(void *user, struct bdev_channel *channel, void **state)
{
	struct gated_channel *own = *state;

	own->disk = user;
	own->seed = own->disk->shuffle_seed + channel->reactor->index;
	list_init(&own->held);
	own->disk->channels++;
	return 0;
}

static void close_channel(void *state)
{
	((struct gated_channel *)state)->disk->channels--;
}

static const struct bdev_module gated_module = {
	.name = "gated",
	.ops.state_size = sizeof(struct gated_channel),
	.ops.open_channel = open_channel,
	.ops.submit = submit,
	.ops.reconfigure = reconfigure,
	.ops.close_channel = close_channel,
};

struct gated_disk *gated_disk_like(const char *name, struct bdev description)
{
	struct gated_disk *disk = calloc(1, sizeof(*disk));
	struct error error;

	disk->bdev = description;
	disk->bdev.user = disk;
	disk->bdev.block_size = 512;
	disk->bdev.block_count = GATED_BLOCKS;
	disk->bdev.io_types |=
		BDEV_IO_BIT(BDEV_IO_READ) | BDEV_IO_BIT(BDEV_IO_WRITE) | BDEV_IO_BIT(BDEV_IO_FLUSH);
	assert_int_equal(bdev_register(&disk->bdev, &gated_module, name, NULL, &error), 0);
	return disk;
}

struct gated_disk *gated_disk(const char *name)
{
	return gated_disk_like(name, (struct bdev){ .numa_node = -1 });
}

void gated_hold(struct gated_disk *disk, uint32_t types)
{
	disk->held_types = types;
	bdev_reconfigure(&disk->bdev);
}

void let_it_run(void)
{
	for (int i = 0; i < 4; i++)
		rig_settle();
}

static void toggle_held(struct bdev_lock *lock)
{
	container_of(lock, struct test_lock, lock)->is_held ^= true;
	reactor_quit(runtime_control());
}

void start_locking(struct test_lock *lock, struct bdev *bdev, uint64_t block, uint64_t block_count)
{
	lock->is_held = false;
	bdev_lock_range(bdev, &lock->lock, block, block_count, runtime_control(), toggle_held);
}

void start_quiescing(struct test_lock *lock, struct bdev *bdev)
{
	lock->is_held = false;
	bdev_quiesce(bdev, &lock->lock, runtime_control(), toggle_held);
}

void unlock(struct test_lock *lock)
{
	rig_until(lock->is_held);
	bdev_unlock(&lock->lock, toggle_held);
	rig_until(!lock->is_held);
}

static void note_drained(struct bdev_drain *drain)
{
	container_of(drain, struct test_drain, drain)->has_ended = true;
	reactor_quit(runtime_control());
}

void start_draining(struct test_drain *drain, struct bdev *bdev)
{
	drain->has_ended = false;
	bdev_drain(bdev, &drain->drain, runtime_control(), note_drained);
}

void start_io(struct request *request, struct user *user, unsigned int reactor, enum bdev_io_type type,
	      uint64_t block, uint32_t block_count, void *data)
{
	request_init(request, user, type, block, block_count, data);
	if (type == BDEV_IO_COPY)
		request->io.source_block = 512;
	request_submit(request, user, reactor);
}
