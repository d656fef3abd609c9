/* The sizes of the buffer pools, from iobuf_set_options. */
#include "control/methods/pools.h"

#include "bdev/pool.h"
#include "control/object.h"
#include "reactor/runtime.h"

static void read_pool(const json_t *params, const char *count, const char *size, uint64_t *bytes)
{
	const struct method *method = schema_find("iobuf_set_options");

	if (json_object_get(params, count))
		*bytes = (uint64_t)method_number(method, params, count) *
			 (uint64_t)method_number(method, params, size) / runtime_reactor_count();
}

struct bdev_pool_options pools_read(const json_t *params)
{
	struct bdev_pool_options options = BDEV_POOL_DEFAULTS;

	read_pool(params, "small_pool_count", "small_bufsize", &options.small_bytes);
	read_pool(params, "large_pool_count", "large_bufsize", &options.large_bytes);
	return options;
}

struct bdev_pool_options pools_saved(void)
{
	return pools_read(object_saved_params("setting\tiobuf_set_options"));
}
