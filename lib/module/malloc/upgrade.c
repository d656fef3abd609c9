/* Moves the RAM disks' memory into files for an upgrade, and back afterwards. */
#include "module/malloc/disk.h"

#include <unistd.h>

#include "env/env.h"
#include "env/shareable.h"
#include "reactor/runtime.h"
#include "util/handover.h"
#include "util/log.h"

#define UNITS_PER_WORK 16
#define CONVERSIONS_AT_ONCE 2

/* The hosts first catch up on the pause. */
#define UNSHARE_DELAY (500 * MILLISECOND)

static struct {
	bool is_wanted;
	bool is_last;
	unsigned int converting; /* With those that wait. */
	unsigned int on_workers;
	struct list waiting;
	struct timer unshare;
	done_fn *done;
	void *context;
} sharing = { .waiting = LIST_INITIALIZER(sharing.waiting) };

#define for_each_disk(disk) \
	for (struct ram_disk *disk = next_disk(bdev_first()); disk; disk = next_disk(bdev_next(&disk->bdev)))

static struct ram_disk *next_disk(struct bdev *bdev)
{
	while (bdev && bdev->module != &malloc_module)
		bdev = bdev_next(bdev);
	return bdev ? container_of(bdev, struct ram_disk, bdev) : NULL;
}

static bool is_converted(const struct ram_disk *disk, bool to_shared)
{
	return to_shared ? disk->shared_size >= disk->size : disk->shared_size == 0;
}

static void convert_on_worker(struct work *work)
{
	struct ram_disk *disk = container_of(work, struct ram_disk, conversion);
	bool to_shared = disk->converts_to_shared;
	int result = 0;

	for (int i = 0; i < UNITS_PER_WORK && result == 0 && !is_converted(disk, to_shared); i++) {
		size_t offset = disk->shared_size - (to_shared ? 0 : ENV_CHUNK_UNIT);

		malloc_lock_range(disk, offset, ENV_CHUNK_UNIT);
		result = to_shared ? env_share_unit(disk->memory, offset, disk->shared_fd)
				   : env_unshare_unit(disk->memory, offset, disk->shared_fd,
						      disk->bdev.numa_node);
		if (result == 0)
			disk->shared_size = offset + (to_shared ? ENV_CHUNK_UNIT : 0);
		malloc_unlock_range(disk, offset, ENV_CHUNK_UNIT);
	}
	disk->conversion_result = result;
}

static void report_sharing(const struct error *error)
{
	done_fn *done = sharing.done;

	if (!done || (!error && sharing.converting > 0))
		return;
	sharing.done = NULL;
	if (!error && sharing.is_last) {
		for_each_disk(disk) {
			disk->is_handed_over = true;
			handover_add_descriptor(
				&handover_outgoing,
				handover_add(&handover_outgoing, NULL, 0, "ram-disk %s", disk->bdev.name),
				disk->shared_fd);
		}
	}
	done(sharing.context, error);
}

static void fail_conversion(const struct ram_disk *disk, int code)
{
	struct error error;

	error_format_errno(&error, code, "bdev '%s': cannot move its memory for an upgrade", disk->bdev.name);
	log_limited(LOG_LEVEL_WARNING, "%s", error.message);
	report_sharing(&error);
}

static void convert(struct ram_disk *disk);
static void start_conversions(void);

static void converted(struct work *work)
{
	struct ram_disk *disk = container_of(work, struct ram_disk, conversion);

	disk->is_converting = false;
	sharing.converting--;
	sharing.on_workers--;
	if (disk->conversion_result < 0)
		fail_conversion(disk, disk->conversion_result);
	if (!bdev_is_deleted(&disk->bdev) &&
	    (disk->conversion_result == 0 || disk->converts_to_shared != sharing.is_wanted))
		convert(disk);
	bdev_put(&disk->bdev);
	start_conversions();
	report_sharing(NULL);
}

static void start_conversions(void)
{
	struct ram_disk *disk;

	while (sharing.on_workers < CONVERSIONS_AT_ONCE &&
	       (disk = list_pop(&sharing.waiting, struct ram_disk, conversion_link))) {
		sharing.on_workers++;
		work_submit(runtime_control(), &disk->conversion, convert_on_worker, converted);
	}
}

static void convert(struct ram_disk *disk)
{
	if (disk->is_converting)
		return;
	if (!sharing.is_wanted && disk->shared_size == 0 && disk->shared_fd >= 0) {
		close(disk->shared_fd);
		disk->shared_fd = -1;
	}
	if (is_converted(disk, sharing.is_wanted))
		return;
	if (disk->shared_fd < 0 && (disk->shared_fd = env_share_open(disk->size)) < 0) {
		fail_conversion(disk, disk->shared_fd);
		return;
	}
	disk->is_converting = true;
	disk->converts_to_shared = sharing.is_wanted;
	sharing.converting++;
	bdev_get(&disk->bdev);
	list_append(&sharing.waiting, &disk->conversion_link);
	start_conversions();
}

void malloc_prepare_upgrade(bool is_last, done_fn *done, void *context)
{
	timer_stop(&sharing.unshare);
	sharing.is_wanted = true;
	sharing.is_last = is_last;
	sharing.done = done;
	sharing.context = context;
	for_each_disk(disk)
		convert(disk);
	report_sharing(NULL);
}

static void unshare_all(struct timer *timer)
{
	for_each_disk(disk)
		convert(disk);
}

void malloc_upgrade_ended(void)
{
	sharing.is_wanted = false;
	sharing.done = NULL;
	for_each_disk(disk)
		disk->is_handed_over = false;
	reactor_start_timer(runtime_control(), &sharing.unshare, UNSHARE_DELAY, unshare_all);
}
