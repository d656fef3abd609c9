/* The sizes of the buffer pools, from iobuf_set_options. */
#include "control/methods/pools.h"

#include "bdev/pool.h"
#include "control/object.h"
#include "reactor/runtime.h"

#define SPDK_SMALL_BUFFER 8192
#define SPDK_LARGE_BUFFER 135168

static void read_pool(const json_t *params, const char *count, const char *size, int64_t default_size,
		      uint64_t *bytes)
{
	if (json_object_get(params, count))
		*bytes = (uint64_t)param_number(params, count, 0) *
			 (uint64_t)param_number(params, size, default_size) / runtime_reactor_count();
}

struct bdev_pool_options pools_read(const json_t *params)
{
	struct bdev_pool_options options = BDEV_POOL_DEFAULTS;

	read_pool(params, "small_pool_count", "small_bufsize", SPDK_SMALL_BUFFER, &options.small_bytes);
	read_pool(params, "large_pool_count", "large_bufsize", SPDK_LARGE_BUFFER, &options.large_bytes);
	return options;
}

struct bdev_pool_options pools_saved(void)
{
	return pools_read(object_saved_params("setting\tiobuf_set_options"));
}
