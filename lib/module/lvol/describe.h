/* Stores and volumes as the methods show them. For the control thread. Each returns NULL if there is no
 * memory. */
#pragma once

#include <jansson.h>

#include "module/lvol/store.h"

json_t *lvol_describe_store(const struct lvol_store *store);

/* The result of bdev_lvol_get_lvstores. */
json_t *lvol_describe_stores(void);

/* The result of bdev_lvol_get_lvols, for one store or with NULL for all. */
json_t *lvol_describe_volumes(const struct lvol_store *only);

/* A volume's "driver_specific". */
json_t *lvol_describe_bdev(const struct bdev *bdev);

json_t *lvol_uuid_json(const struct uuid *uuid);
