/* "driver_specific" has one member, which is named after the module. */
#include "bdev_info.h"

#include "schema/schema.h"

const char *bdev_info_string(const json_t *bdev, const char *name)
{
	return param_string(
		json_object_iter_value(json_object_iter(json_object_get(bdev, "driver_specific"))), name);
}

/* The UUID is among the aliases too. */
const char *bdev_info_alias(const json_t *bdev)
{
	json_t *alias;
	size_t i;

	json_array_foreach(json_object_get(bdev, "aliases"), i, alias) {
		if (!json_equal(alias, json_object_get(bdev, "uuid")))
			return json_string_value(alias);
	}
	return NULL;
}

int64_t bdev_info_size(const json_t *bdev)
{
	return param_number(bdev, "num_blocks", 0) * param_number(bdev, "block_size", 0);
}
