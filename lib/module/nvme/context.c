/* The library's context. It knows the pools' chunks, so that devices reach their buffers with no copy. */
#include "env/env.h"
#include "module/nvme/controller.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct heddle_context *shared;
static unsigned int users;

static int register_chunk(struct env_device *device, const struct env_chunk *chunk, void **value,
			  struct error *error)
{
	struct heddle_region *region;
	struct heddle_error cause;

	if (heddle_region_register(shared, chunk->address, chunk->size, &region, &cause) < 0)
		return error_from_library(error, &cause);
	*value = region;
	return 0;
}

static void deregister_chunk(struct env_device *device, const struct env_chunk *chunk, void *value)
{
	heddle_region_deregister(value);
}

static struct env_device pools = { .attach = register_chunk, .detach = deregister_chunk };

static int create(struct error *error)
{
	struct heddle_error cause;

	if (heddle_context_create(NULL, &shared, &cause) < 0)
		return error_from_library(error, &cause);

	int result = env_device_register(&pools, error);

	if (result < 0)
		heddle_context_destroy(shared);
	return result;
}

int nvme_context_get(struct heddle_context **context, struct error *error)
{
	pthread_mutex_lock(&lock);

	int result = users == 0 ? create(error) : 0;

	if (result == 0) {
		users++;
		*context = shared;
	}
	pthread_mutex_unlock(&lock);
	return result;
}

void nvme_context_put(void)
{
	pthread_mutex_lock(&lock);
	assert(users > 0);
	if (--users == 0) {
		env_device_unregister(&pools);
		heddle_context_destroy(shared);
	}
	pthread_mutex_unlock(&lock);
}
