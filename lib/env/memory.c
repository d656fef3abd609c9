/* Ordinary memory: mapping it, and how much there is. */
#include "env/env.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <numaif.h>

#include "util/text.h"

#define MAX_NODES 1024
#define WORD_BITS (sizeof(unsigned long) * CHAR_BIT)

/* A preference only: memory on another node is better than none. */
static void prefer_node(void *address, size_t size, int numa_node)
{
	unsigned long nodes[MAX_NODES / WORD_BITS] = { 0 };

	if (numa_node < 0 || numa_node >= MAX_NODES)
		return;
	nodes[numa_node / WORD_BITS] = 1UL << (numa_node % WORD_BITS);
	mbind(address, size, MPOL_PREFERRED, nodes, MAX_NODES + 1, 0);
}

static void advise(void *address, size_t size, int numa_node)
{
	madvise(address, size, MADV_HUGEPAGE);
	madvise(address, size, MADV_DONTDUMP); /* A core file is no place for users' data. */
	prefer_node(address, size, numa_node);
}

int env_map_again(void *address, size_t size, int numa_node)
{
	if (mmap(address, size, PROT_READ | PROT_WRITE,
		 MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED)
		return -errno;
	advise(address, size, numa_node);
	return 0;
}

void *env_map(size_t size, int numa_node)
{
	if (size == 0 || size > SIZE_MAX / 2)
		return NULL;
	size = ROUND_UP(size, ENV_CHUNK_UNIT);

	char *start = mmap(NULL, size + ENV_CHUNK_UNIT, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (start == MAP_FAILED)
		return NULL;

	size_t head = -(uintptr_t)start % ENV_CHUNK_UNIT;
	char *address = start + head;

	if (head > 0)
		munmap(start, head);
	munmap(address + size, ENV_CHUNK_UNIT - head);
	advise(address, size, numa_node);
	return address;
}

void env_unmap(void *address, size_t size)
{
	munmap(address, ROUND_UP(size, ENV_CHUNK_UNIT));
}

/* The least limit of `group` and its ancestors. It cuts `group` short on the way up. */
static uint64_t group_limit(const char *mount, char *group, const char *file)
{
	uint64_t least = UINT64_MAX;

	for (;;) {
		char path[PATH_MAX];
		char line[32];
		uint64_t limit;
		char *slash = strrchr(group, '/');

		snprintf(path, sizeof(path), "%s%s/%s", mount, group, file);
		if (text_read_line(line, sizeof(line), path) == 0 && text_to_number(line, UINT64_MAX, &limit))
			least = MIN(least, limit);
		if (!slash)
			return least;
		*slash = '\0';
	}
}

uint64_t env_memory_size(void)
{
	uint64_t size = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
	FILE *groups = fopen("/proc/self/cgroup", "re");
	char line[PATH_MAX];

	if (!groups)
		return size;
	while (fgets(line, sizeof(line), groups)) {
		char *version_1 = strstr(line, ":memory:");
		uint64_t limit = UINT64_MAX;

		line[strcspn(line, "\n")] = '\0';
		if (strncmp(line, "0::", 3) == 0)
			limit = group_limit("/sys/fs/cgroup", line + 3, "memory.max");
		else if (version_1)
			limit = group_limit("/sys/fs/cgroup/memory", version_1 + strlen(":memory:"),
					    "memory.limit_in_bytes");
		size = MIN(size, limit);
	}
	fclose(groups);
	return size;
}
