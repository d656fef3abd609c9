/* Only pages with data are copied, and each copy's source is given back at once. So little more memory is
 * needed. */
#include "env/shareable.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "env/env.h"

#define UNIT ((size_t)ENV_CHUNK_UNIT)
#define PAGE ((size_t)4096)

int env_share_open(size_t size)
{
	int fd = memfd_create("heddle-ram-disk", MFD_CLOEXEC);

	if (fd < 0)
		return -errno;
	if (ftruncate(fd, (off_t)ROUND_UP(size, UNIT)) == 0)
		return fd;

	int code = -errno;

	close(fd);
	return code;
}

static int map_shared(char *memory, size_t offset, size_t size, int fd)
{
	if (mmap(memory + offset, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, (off_t)offset) ==
	    MAP_FAILED)
		return -errno;
	madvise(memory + offset, size, MADV_DONTDUMP);
	return 0;
}

void *env_share_map(int fd, size_t size)
{
	struct stat status;

	if (fstat(fd, &status) < 0 || (size_t)status.st_size != ROUND_UP(size, UNIT))
		return NULL;

	char *memory = env_map(size, ENV_ANY_NODE);

	if (memory && map_shared(memory, 0, ROUND_UP(size, UNIT), fd) < 0) {
		env_unmap(memory, size);
		return NULL;
	}
	return memory;
}

static bool has_data(const char *page)
{
	return page[0] != 0 || memcmp(page, page + 1, PAGE - 1) != 0;
}

static int copy(char *memory, size_t start, size_t end, int fd, bool is_to_file)
{
	while (start < end) {
		ssize_t length = is_to_file ? pwrite(fd, memory + start, end - start, (off_t)start)
					    : pread(fd, memory + start, end - start, (off_t)start);

		if (length <= 0)
			return length < 0 ? -errno : -EIO;
		start += (size_t)length;
	}
	return 0;
}

static void punch(int fd, size_t offset)
{
	fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)UNIT);
}

int env_share_unit(char *memory, size_t offset, int fd)
{
	int result = 0;

	for (size_t start = offset, end; result == 0 && start < offset + UNIT; start = end + PAGE) {
		for (end = start; end < offset + UNIT && has_data(memory + end);)
			end += PAGE;
		result = copy(memory, start, end, fd, true);
	}
	if (result == 0)
		result = map_shared(memory, offset, UNIT, fd);
	if (result < 0)
		punch(fd, offset);
	return result;
}

/* Units go back from the last to the first, so the next hole is never beyond this one's end. */
static int copy_back(char *memory, size_t offset, int fd)
{
	int result = 0;

	for (off_t start, end = (off_t)offset; result == 0 && (size_t)end < offset + UNIT;) {
		start = lseek(fd, end, SEEK_DATA);
		end = start < 0 ? start : lseek(fd, start, SEEK_HOLE);
		if (end < 0)
			return errno == ENXIO ? 0 : -errno;
		result = copy(memory, (size_t)start, MIN((size_t)end, offset + UNIT), fd, false);
	}
	return result;
}

int env_unshare_unit(char *memory, size_t offset, int fd, int numa_node)
{
	int result = env_map_again(memory + offset, UNIT, numa_node);

	if (result == 0)
		result = copy_back(memory, offset, fd);
	if (result == 0)
		punch(fd, offset);
	else
		map_shared(memory, offset, UNIT, fd);
	return result;
}
