/* The file operations that block, and so run on workers. */
#include "module/file/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/fs.h>

#define BUFFER_SIZE MIB
#define BUFFER_ALIGNMENT 4096U

/* A block device that has gone has no size, and says that it is full. */
static int failure(const struct open_file *handle, int code, uint64_t offset)
{
	uint64_t size = 0;

	if (code == -ENOSPC && handle->is_device && (file_read_size(handle, &size) < 0 || offset >= size))
		return -EIO;
	return code;
}

static int move_all(const struct open_file *handle, bool writes, char *buffer, size_t length, uint64_t offset)
{
	for (size_t done = 0; done < length;) {
		off_t position = (off_t)(offset + done);
		ssize_t moved = writes ? pwrite(handle->fd, buffer + done, length - done, position)
				       : pread(handle->fd, buffer + done, length - done, position);

		if (moved == 0)
			return -ENODATA; /* The file has shrunk under us. */
		if (moved < 0 && errno != EINTR)
			return failure(handle, -errno, offset + done);
		done += (size_t)MAX(moved, 0);
	}
	return 0;
}

static int move_part(const struct bdev_io *io, char *buffer, size_t length, uint64_t skipped)
{
	const struct open_file *handle = &file_disk_of(io)->handle;
	struct iov_cursor cursor = { io->iov, skipped };
	uint64_t offset = bdev_io_offset(io) + skipped;
	int result = 0;

	if (io->type == BDEV_IO_READ) {
		result = move_all(handle, false, buffer, length, offset);
		if (result == 0)
			iov_scatter(&cursor, buffer, length);
		return result;
	}
	if (io->type == BDEV_IO_WRITE)
		iov_gather(&cursor, buffer, length);
	else if (io->type == BDEV_IO_COPY)
		result = move_all(handle, false, buffer, length,
				  io->source_block * handle->block_size + skipped);
	else
		memset(buffer, 0, length);
	return result < 0 ? result : move_all(handle, true, buffer, length, offset);
}

/* The way that always works, for any alignment, and for zeros and copies too. */
static int move_through_buffer(const struct bdev_io *io)
{
	size_t alignment = MAX(file_disk_of(io)->handle.memory_alignment, BUFFER_ALIGNMENT);
	uint64_t length = bdev_io_length(io);
	void *buffer = NULL;
	int result = -posix_memalign(&buffer, alignment, MIN(length, BUFFER_SIZE));

	if (result < 0)
		return result;
	for (uint64_t done = 0; done < length && result == 0; done += BUFFER_SIZE)
		result = move_part(io, buffer, MIN(length - done, BUFFER_SIZE), done);
	free(buffer);
	return result;
}

int file_transfer(struct bdev_io *io)
{
	const struct open_file *handle = &file_disk_of(io)->handle;

	if (file_check(file_disk_of(io)) < 0)
		return -ENODATA;
	if (!handle->direct) {
		off_t offset = (off_t)bdev_io_offset(io);
		ssize_t moved = io->type == BDEV_IO_READ
					? preadv(handle->fd, io->iov, io->iov_count, offset)
					: pwritev(handle->fd, io->iov, io->iov_count, offset);

		if ((uint64_t)moved == bdev_io_length(io))
			return 0;
	}
	return move_through_buffer(io);
}

static int change_allocation(const struct bdev_io *io, int mode)
{
	int fd = file_disk_of(io)->handle.fd;

	while (fallocate(fd, mode | FALLOC_FL_KEEP_SIZE, (off_t)bdev_io_offset(io),
			 (off_t)bdev_io_length(io)) < 0) {
		if (errno != EINTR)
			return -errno;
	}
	return 0;
}

static int unmap(const struct bdev_io *io)
{
	const struct open_file *handle = &file_disk_of(io)->handle;
	uint64_t range[2] = { bdev_io_offset(io), bdev_io_length(io) };

	if (!handle->is_device)
		return change_allocation(io, FALLOC_FL_PUNCH_HOLE);
	/* A device that stops discarding breaks no promise: its unmapped blocks may hold anything. */
	return ioctl(handle->fd, BLKDISCARD, range) == 0 || errno == EOPNOTSUPP ? 0 : -errno;
}

/* On a block device these two modes are its own Write Zeroes, with and without deallocation. */
static int write_zeroes(const struct bdev_io *io)
{
	int result = -EOPNOTSUPP;

	if (io->flags & BDEV_IO_MAY_DEALLOCATE)
		result = change_allocation(io, FALLOC_FL_PUNCH_HOLE);
	if (result == -EOPNOTSUPP)
		result = change_allocation(io, FALLOC_FL_ZERO_RANGE);
	return result == -EOPNOTSUPP ? move_through_buffer(io) : result;
}

/* Whatever keeps the kernel from it, the plain way either works or tells the true cause. */
static int copy(const struct bdev_io *io)
{
	const struct open_file *handle = &file_disk_of(io)->handle;
	off_t source = (off_t)(io->source_block * handle->block_size);
	off_t target = (off_t)bdev_io_offset(io);

	for (size_t left = bdev_io_length(io); left > 0;) {
		ssize_t copied = copy_file_range(handle->fd, &source, handle->fd, &target, left, 0);

		if (copied <= 0)
			return move_through_buffer(io);
		left -= (size_t)copied;
	}
	return 0;
}

/* A block that is only partly a hole is allocated. */
static int seek(struct bdev_io *io)
{
	const struct open_file *handle = &file_disk_of(io)->handle;
	uint64_t start = bdev_io_offset(io);
	uint64_t end = start + bdev_io_length(io);
	uint64_t position = start;

	while (position < end) {
		off_t data = lseek(handle->fd, (off_t)position, SEEK_DATA);

		if (data < 0 && errno != ENXIO)
			return -errno;

		uint64_t hole_end = data < 0 ? end : (uint64_t)data / handle->block_size * handle->block_size;

		if (io->type == BDEV_IO_SEEK_DATA)
			position = hole_end;
		if (io->type == BDEV_IO_SEEK_DATA || hole_end > position)
			break;

		off_t hole = lseek(handle->fd, data, SEEK_HOLE);

		if (hole < 0)
			return -errno;
		position = ROUND_UP((uint64_t)MAX(hole, data + 1), handle->block_size);
	}
	io->skipped_blocks = (uint32_t)((MIN(position, end) - start) / handle->block_size);
	return 0;
}

int file_run_blocking(struct bdev_io *io)
{
	if (file_check(file_disk_of(io)) < 0)
		return -ENODATA;
	if (BDEV_IO_BIT(io->type) & BDEV_SEEK_TYPES)
		return seek(io);
	if (io->type == BDEV_IO_UNMAP)
		return unmap(io);
	return io->type == BDEV_IO_COPY ? copy(io) : write_zeroes(io);
}
