/*
 * While it takes writes, a gateway keeps checking that the others answer. A host gives a hung gateway up
 * after its keep-alive time, and repeats its writes here. Such a write waits for a check that started after
 * the hang, which has put the hung gateway on the blocklist.
 */
#include <errno.h>
#include <sys/eventfd.h>
#include <time.h>
#include <unistd.h>

#include "disk.h"

#define SECOND 1000000000ULL
#define RENEW_AFTER (2 * SECOND)
#define VALID_FOR (4 * SECOND) /* Less than the 5 s after which Linux fails over. */

/* This clock goes on while the machine is suspended. */
uint64_t monitor_now(void)
{
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

static int check(struct job *job, struct fault *fault)
{
	int result = fence_others(job->object);

	return result < 0 ? fault_set(fault, result, "%s", io_describe_error(result)) : 0;
}

static void checked(struct job *job, const struct fault *fault)
{
	struct disk *disk = job->object;

	if (!fault)
		disk->checked = disk->check_started;
	else if (!disk->has_check_failed)
		heddle_log(HEDDLE_LOG_ERROR,
			   "%s: writes fail, since the other gateways cannot be checked: %s", disk->label,
			   fault->message);
	disk->has_check_failed = fault != NULL;
	disk->is_checking = false;
	if (disk->bdev)
		heddle_bdev_reconfigure(disk->bdev);
}

static void start_check(void *user)
{
	static const struct job_type type = { check, checked, disk_release_job };
	struct disk *disk = user;
	eventfd_t count;

	if (eventfd_read(disk->monitor_fd, &count) < 0)
		return;
	disk->check_started = monitor_now();
	disk->references++;
	job_start((struct job){ .type = &type, .object = disk }, NULL);
}

bool monitor_allows_write(struct disk *disk, uint64_t arrived)
{
	uint64_t last = disk->checked;

	if (arrived > last + RENEW_AFTER && !disk->is_checking && !atomic_exchange(&disk->is_checking, true))
		eventfd_write(disk->monitor_fd, 1);
	return arrived <= last + VALID_FOR;
}

int monitor_start(struct disk *disk)
{
	disk->monitor_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (disk->monitor_fd < 0)
		return -errno;
	return heddle_watch_create(heddle_control_loop(), disk->monitor_fd, start_check, disk,
				   &disk->monitor_watch);
}

void monitor_stop(struct disk *disk)
{
	heddle_watch_destroy(disk->monitor_watch);
	if (disk->monitor_fd >= 0)
		close(disk->monitor_fd);
}
