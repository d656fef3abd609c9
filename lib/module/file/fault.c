/*
 * A file that changes under its bdev. A write would grow a truncated file again, and what was cut off would
 * then read as zeros. What is written to a deleted file is gone at the next start.
 */
#include "module/file/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <linux/futex.h>

#include "util/file.h"
#include "util/log.h"

int file_report_fault(const struct file_disk *disk, struct error *error)
{
	bool is_replaced = disk->is_replaced;
	char method[48] = "heddle_accept_disk";

	if (!is_replaced && !disk->has_shrunk)
		return 0;
	if (!is_replaced)
		snprintf(method, sizeof(method), "bdev_%s_rescan --shrink", disk->engine->module.name);
	return error_set(error, -ENODATA,
			 "bdev '%s' fails all I/O, because %s %s. To go on with what is there now, run: "
			 "heddlectl %s '%s'",
			 disk->bdev.name, disk->options.filename,
			 is_replaced ? "was deleted or replaced" : "has shrunk", method, disk->bdev.name);
}

/*
 * The canary tells of a file that was cut and has grown again. Linux drops the private copy of a page when a
 * truncation reaches it, but not for a write or a hole. Only system calls touch the page, so that its loss
 * raises no SIGBUS.
 */

/* A mapping keeps its open file, which therefore must not be the one that has the locks. */
static int open_again(const struct open_file *handle)
{
	char path[48];

	snprintf(path, sizeof(path), "/proc/thread-self/fd/%d", handle->fd);

	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOATIME);

	return fd < 0 && errno == EPERM ? open(path, O_RDONLY | O_CLOEXEC) : fd;
}

static bool store(void *page, uint32_t value)
{
	int fd = eventfd(value, EFD_CLOEXEC | EFD_NONBLOCK);
	bool is_stored = fd >= 0 && eventfd_read(fd, page) == 0;

	if (fd >= 0)
		close(fd);
	return is_stored;
}

static void map_canary(struct file_canary *canary, int fd, off_t offset)
{
	size_t page_size = (size_t)getpagesize();
	uint32_t value;

	/* The read does the waiting, and updates the access time, before any lock is taken. */
	posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
	if (pread(fd, &value, 1, offset) != 1)
		return;

	/* In the place of the last one, which another worker may be looking at. */
	void *page = mmap(canary->page, page_size, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | (canary->page ? MAP_FIXED : 0), fd, offset);

	if (page == MAP_FAILED)
		return;
	if (!canary->page) {
		canary->page = page;
		file_reaper_swap_page(NULL, page);
	}
	madvise(page, page_size, MADV_RANDOM);
	if (getrandom(&value, sizeof(value), 0) == sizeof(value) && store(page, value))
		canary->value = value;
	posix_fadvise(fd, offset, (off_t)page_size, POSIX_FADV_DONTNEED);
}

/* Other file systems may ask a server inside mmap(), while the whole address space is locked. */
void file_place_canary(struct file_disk *disk, uint64_t size)
{
	uint64_t served = size - size % disk->handle.block_size;
	int fd = served > 0 && disk->may_map ? open_again(&disk->handle) : -1;

	pthread_mutex_lock(&disk->canary.lock);
	disk->canary.value = 0;
	if (fd >= 0) {
		map_canary(&disk->canary, fd, (off_t)(served - 1 - (served - 1) % (uint64_t)getpagesize()));
		close(fd);
	}
	pthread_mutex_unlock(&disk->canary.lock);
}

void file_remove_canary(struct file_disk *disk)
{
	if (!disk->canary.page)
		return;
	file_reaper_swap_page(disk->canary.page, NULL);
	munmap(disk->canary.page, (size_t)getpagesize());
}

/* A requeue of no waiters only compares the word. */
bool file_has_lost_canary(const struct file_disk *disk)
{
	const struct file_canary *canary = &disk->canary;
	uint32_t value = canary->value;

	return value &&
	       syscall(SYS_futex, canary->page, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, canary->page, value) < 0 &&
	       (errno == EAGAIN || errno == EFAULT) && canary->value == value;
}

/* A file that is only renamed is served on. */
static bool has_successor(const char *path, const struct statx *own)
{
	struct statx other;

	return statx(AT_FDCWD, path, AT_NO_AUTOMOUNT | AT_STATX_DONT_SYNC, STATX_INO, &other) == 0 &&
	       (other.stx_ino != own->stx_ino || other.stx_dev_major != own->stx_dev_major ||
		other.stx_dev_minor != own->stx_dev_minor);
}

static void set_fault(struct file_disk *disk, atomic_bool *fault, bool is_present)
{
	struct error error;

	if (*fault != is_present && atomic_exchange(fault, is_present) != is_present && is_present &&
	    file_report_fault(disk, &error) < 0)
		log_error("%s", error.message);
}

bool file_name_record(const struct file_disk *disk, const char *kind, char path[PATH_MAX])
{
	char uuid[UUID_TEXT_SIZE];

	if (!disk->options.state_directory)
		return false;
	uuid_to_text(&disk->bdev.uuid, uuid);
	snprintf(path, PATH_MAX, "%s/%s-%s", disk->options.state_directory, kind, uuid);
	return true;
}

/*
 * The canary does not outlive the process, so the state directory records a cut. The record holds the file's
 * identity, since another file may be accepted under the same UUID while the bdev is pending.
 */
static bool name_record(const struct file_disk *disk, char path[PATH_MAX])
{
	return !disk->handle.is_device && file_name_record(disk, "shrunk", path);
}

void file_record_shrinking(struct file_disk *disk)
{
	const char *identity = disk->options.identity;
	char path[PATH_MAX];
	struct error error;

	if (!name_record(disk, path))
		return;
	pthread_mutex_lock(&disk->canary.lock);
	if (!disk->has_shrunk)
		unlink(path);
	else if (file_replace(path, identity, strlen(identity), &error) < 0)
		log_error("bdev '%s': a restart will forget that its file has shrunk: %s", disk->options.name,
			  error.message);
	pthread_mutex_unlock(&disk->canary.lock);
}

void file_recall_shrinking(struct file_disk *disk)
{
	char path[PATH_MAX];
	char *identity = NULL;
	size_t length;
	struct error error;

	if (!name_record(disk, path) || access(path, F_OK) < 0)
		return;

	/* A record that cannot be read counts. */
	bool is_read = file_read(path, BDEV_FILE_IDENTITY_SIZE, &identity, &length, &error) == 0;

	if (disk->options.is_saved && (!is_read || file_identity_matches(identity, disk->options.identity))) {
		disk->has_shrunk = true;
		log_error("bdev '%s' fails all I/O until a rescan, because %s has shrunk before this start",
			  disk->options.name, disk->options.filename);
	} else {
		unlink(path);
	}
	if (is_read)
		free(identity);
}

static void check_size(struct file_disk *disk, const struct statx *status)
{
	uint64_t size = disk->bdev.block_count * disk->handle.block_size;

	if (disk->has_shrunk ||
	    !(((status->stx_mask & STATX_SIZE) && status->stx_size < size) || file_has_lost_canary(disk)))
		return;
	set_fault(disk, &disk->has_shrunk, true);
	file_record_shrinking(disk);
}

/* No command may have come since the cut. */
void file_check_for_closing(struct file_disk *disk)
{
	char path[PATH_MAX];
	struct statx status;

	if (!name_record(disk, path))
		return;
	if (disk->is_deleted_for_good && disk->has_shrunk)
		unlink(path);
	else if (!disk->is_deleted_for_good &&
		 statx(disk->handle.fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE, &status) == 0)
		check_size(disk, &status);
}

/* A block device refuses by itself what lies beyond its end. A file server is not asked for attributes. */
int file_check(struct file_disk *disk)
{
	const struct open_file *handle = &disk->handle;
	unsigned int wanted = STATX_SIZE | STATX_NLINK | STATX_INO;
	struct statx status;

	if (handle->is_device)
		return 0;
	if (statx(handle->fd, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, wanted, &status) == 0) {
		bool is_deleted =
			handle->has_name && (status.stx_mask & STATX_NLINK) && status.stx_nlink == 0;

		set_fault(disk, &disk->is_replaced,
			  is_deleted || has_successor(disk->options.filename, &status));
		check_size(disk, &status);
	}
	return disk->has_shrunk || disk->is_replaced ? -ENODATA : 0;
}
