/* "driver_specific" has one member, which is named after the module. */
#include "bdev_info.h"

#include "schema/schema.h"

const char *bdev_info_string(const json_t *bdev, const char *name)
{
	return param_string(
		json_object_iter_value(json_object_iter(json_object_get(bdev, "driver_specific"))), name);
}

int64_t bdev_info_size(const json_t *bdev)
{
	return param_number(bdev, "num_blocks", 0) * param_number(bdev, "block_size", 0);
}
