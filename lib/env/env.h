/* Memory for I/O buffers: hugepages through DPDK where there are any, registered with every device. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include "util/error.h"
#include "util/list.h"

#define ENV_ANY_NODE (-1)
#define ENV_CHUNK_UNIT (2 * MIB)
#define ENV_MAX_DEVICES 32

struct env_options {
	bool no_huge;
};

/*
 * Starts DPDK's EAL if this user can have hugepages, and logs which memory is used. The caller's affinity
 * stays as it is. Call it once, before runtime_start(); without it all memory is ordinary.
 */
void env_start(const struct env_options *options);

/* Once every chunk is destroyed. */
void env_stop(void);

bool env_has_hugepages(void);

struct env_chunk {
	void *address; /* Zero-filled, and aligned to ENV_CHUNK_UNIT. */
	size_t size;
	int numa_node; /* As asked for. */
	bool huge;     /* Otherwise its pages become resident only when touched or registered. */

	struct list link;
	void *_Atomic values[ENV_MAX_DEVICES];
};

/*
 * These may block: call them on a worker or on the control thread. `size` is rounded up to ENV_CHUNK_UNIT.
 * Ordinary memory serves once the hugepages run out. Returns NULL if there is no memory at all.
 */
struct env_chunk *env_chunk_create(size_t size, int numa_node);
void env_chunk_destroy(struct env_chunk *chunk);

/* Something that must know memory before it can reach it: an RDMA NIC, an IOMMU. Its owner embeds it. */
struct env_device {
	/*
	 * Both run one at a time, on the thread that creates or destroys the chunk, or registers or
	 * unregisters the device. `attach` returns 0 and sets *value to anything but NULL, or fills in
	 * `error`.
	 */
	int (*attach)(struct env_device *device, const struct env_chunk *chunk, void **value,
		      struct error *error);
	void (*detach)(struct env_device *device, const struct env_chunk *chunk, void *value);
	unsigned int slot; /* Set by env_device_register(). */
};

/* These may block too. Registering attaches every chunk, or none and fails; later chunks follow unasked. */
int env_device_register(struct env_device *device, struct error *error);
void env_device_unregister(struct env_device *device);

/*
 * Any thread, without a lock. NULL if the device refused a chunk that came after it, which is logged: one
 * device's limit must not take memory from the others.
 */
static inline void *env_chunk_value(const struct env_chunk *chunk, const struct env_device *device)
{
	return atomic_load_explicit(&chunk->values[device->slot], memory_order_acquire);
}

/* Ordinary zero-filled memory, aligned for transparent hugepages, and known to no device. NULL on failure. */
void *env_map(size_t size, int numa_node);
void env_unmap(void *address, size_t size);

/* Replaces a part of such a mapping by fresh memory. Returns 0 or a negative errno. */
int env_map_again(void *address, size_t size, int numa_node);

/* The machine's memory in bytes, or the limit of this process's control group if that is less. */
uint64_t env_memory_size(void);
