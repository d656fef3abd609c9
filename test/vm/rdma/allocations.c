/* For LD_PRELOAD: counts a process's allocations in the 8 bytes of the file that ALLOCATIONS_FILE names. */
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

void *real_malloc(size_t size) __asm__("__libc_malloc");
void *real_calloc(size_t count, size_t size) __asm__("__libc_calloc");
void *real_realloc(void *old, size_t size) __asm__("__libc_realloc");
void *real_memalign(size_t alignment, size_t size) __asm__("__libc_memalign");

static _Atomic uint64_t before_start;
static _Atomic uint64_t *allocations = &before_start;

__attribute__((constructor)) static void start(void)
{
	const char *path = getenv("ALLOCATIONS_FILE");
	int fd = path ? open(path, O_RDWR) : -1;

	allocations = mmap(NULL, sizeof(*allocations), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (allocations == MAP_FAILED)
		abort();
	close(fd);
}

EXPORTED void *malloc(size_t size)
{
	++*allocations;
	return real_malloc(size);
}

EXPORTED void *calloc(size_t nmemb, size_t size)
{
	++*allocations;
	return real_calloc(nmemb, size);
}

EXPORTED void *realloc(void *ptr, size_t size)
{
	++*allocations;
	return real_realloc(ptr, size);
}

EXPORTED void *aligned_alloc(size_t alignment, size_t size)
{
	++*allocations;
	return real_memalign(alignment, size);
}
