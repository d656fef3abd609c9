/* Chunks and devices: every one of either is attached to every one of the other. */
#include "env/env.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "env/hugepage.h"
#include "util/log.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list chunks = LIST_INITIALIZER(chunks);
static struct env_device *devices[ENV_MAX_DEVICES];

static int attach(struct env_device *device, struct env_chunk *chunk, struct error *error)
{
	void *value = NULL;
	int result = device->attach(device, chunk, &value, error);

	if (result == 0)
		atomic_store_explicit(&chunk->values[device->slot], value, memory_order_release);
	return result;
}

static void detach(struct env_device *device, struct env_chunk *chunk)
{
	void *value = atomic_exchange(&chunk->values[device->slot], NULL);

	if (value)
		device->detach(device, chunk, value);
}

static void *take_hugepages(size_t size, int numa_node)
{
	void *address = env_hugepage_alloc(size, numa_node);

	if (!address)
		log_limited(LOG_LEVEL_NOTICE,
			    "no hugepages are left for %zu MiB of buffers: using ordinary memory",
			    size / MIB);
	return address;
}

struct env_chunk *env_chunk_create(size_t size, int numa_node)
{
	struct env_chunk *chunk = size <= SIZE_MAX / 2 ? calloc(1, sizeof(*chunk)) : NULL;
	struct error error;

	if (!chunk)
		return NULL;
	chunk->size = ROUND_UP(size, ENV_CHUNK_UNIT);
	chunk->numa_node = numa_node;
	if (env_has_hugepages())
		chunk->address = take_hugepages(chunk->size, numa_node);
	chunk->huge = chunk->address != NULL;
	if (!chunk->huge)
		chunk->address = env_map(chunk->size, numa_node);
	if (!chunk->address) {
		free(chunk);
		return NULL;
	}

	pthread_mutex_lock(&lock);
	list_append(&chunks, &chunk->link);
	for (unsigned int slot = 0; slot < ENV_MAX_DEVICES; slot++) {
		if (devices[slot] && attach(devices[slot], chunk, &error) < 0)
			log_limited(LOG_LEVEL_WARNING, "%s", error.message);
	}
	pthread_mutex_unlock(&lock);
	return chunk;
}

void env_chunk_destroy(struct env_chunk *chunk)
{
	pthread_mutex_lock(&lock);
	list_remove(&chunk->link);
	for (unsigned int slot = 0; slot < ENV_MAX_DEVICES; slot++) {
		if (devices[slot])
			detach(devices[slot], chunk);
	}
	pthread_mutex_unlock(&lock);

	if (chunk->huge)
		env_hugepage_free(chunk->address, chunk->size);
	else
		env_unmap(chunk->address, chunk->size);
	free(chunk);
}

static void detach_all(struct env_device *device)
{
	list_for_each(struct env_chunk, chunk, &chunks, link)
		detach(device, chunk);
}

static int register_locked(struct env_device *device, struct error *error)
{
	device->slot = 0;
	while (device->slot < ENV_MAX_DEVICES && devices[device->slot])
		device->slot++;
	if (device->slot == ENV_MAX_DEVICES)
		return error_set(error, -ENOSPC, "memory can be registered with at most %d devices",
				 ENV_MAX_DEVICES);
	list_for_each(struct env_chunk, chunk, &chunks, link) {
		int result = attach(device, chunk, error);

		if (result < 0) {
			detach_all(device);
			return result;
		}
	}
	devices[device->slot] = device;
	return 0;
}

int env_device_register(struct env_device *device, struct error *error)
{
	pthread_mutex_lock(&lock);
	int result = register_locked(device, error);
	pthread_mutex_unlock(&lock);
	return result;
}

void env_device_unregister(struct env_device *device)
{
	pthread_mutex_lock(&lock);
	detach_all(device);
	devices[device->slot] = NULL;
	pthread_mutex_unlock(&lock);
}
