/*
 * Hugepages from DPDK's heap. The heap puts a header before each allocation, so one that is aligned to 2 MiB
 * costs 2 MiB more than its size. Chunks of that size are therefore cut from larger slabs.
 */
#include "env/hugepage.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "env/env.h" /* Before DPDK, which defines container_of() only if nobody has. */

#include <rte_malloc.h>

#define SLAB_CHUNKS 16U

struct slab {
	struct list link;
	char *address;
	unsigned int chunks;
	uint32_t used; /* A bit for each chunk. */
	int numa_node;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list slabs = LIST_INITIALIZER(slabs);

static void *heap_alloc(size_t size, int numa_node)
{
	return rte_zmalloc_socket(NULL, size, ENV_CHUNK_UNIT, numa_node < 0 ? SOCKET_ID_ANY : numa_node);
}

/* As large as the pages that are left allow. */
static struct slab *slab_create(int numa_node)
{
	struct slab *slab = calloc(1, sizeof(*slab));

	for (unsigned int chunks = SLAB_CHUNKS; slab && chunks > 0; chunks /= 2) {
		slab->address = heap_alloc(chunks * ENV_CHUNK_UNIT, numa_node);
		if (slab->address) {
			slab->chunks = chunks;
			slab->numa_node = numa_node;
			list_append(&slabs, &slab->link);
			return slab;
		}
	}
	free(slab);
	return NULL;
}

static struct slab *slab_with_room(int numa_node)
{
	list_for_each(struct slab, slab, &slabs, link) {
		if (slab->numa_node == numa_node && slab->used != (1U << slab->chunks) - 1)
			return slab;
	}
	return slab_create(numa_node);
}

void *env_hugepage_alloc(size_t size, int numa_node)
{
	void *address = NULL;

	if (size != ENV_CHUNK_UNIT)
		return heap_alloc(size, numa_node);
	pthread_mutex_lock(&lock);

	struct slab *slab = slab_with_room(numa_node);

	if (slab) {
		unsigned int index = (unsigned int)__builtin_ctz(~slab->used);

		slab->used |= 1U << index;
		address = slab->address + index * ENV_CHUNK_UNIT;
	}
	pthread_mutex_unlock(&lock);
	return address;
}

void env_hugepage_free(void *address, size_t size)
{
	if (size != ENV_CHUNK_UNIT) {
		rte_free(address);
		return;
	}
	memset(address, 0, size);
	pthread_mutex_lock(&lock);
	list_for_each(struct slab, slab, &slabs, link) {
		size_t index = ((uintptr_t)address - (uintptr_t)slab->address) / ENV_CHUNK_UNIT;

		if (index >= slab->chunks)
			continue;
		slab->used &= ~(1U << index);
		if (!slab->used) {
			list_remove(&slab->link);
			rte_free(slab->address);
			free(slab);
		}
		break;
	}
	pthread_mutex_unlock(&lock);
}
