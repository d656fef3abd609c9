/* Reading one bdev of bdev_get_bdevs. */
#pragma once

#include <stdint.h>

#include <jansson.h>

/* A string that its module gives in "driver_specific", such as "filename" or "fault"; or NULL. */
const char *bdev_info_string(const json_t *bdev, const char *name);

/* Its alias, such as POOL/VOLUME; or NULL. */
const char *bdev_info_alias(const json_t *bdev);

int64_t bdev_info_size(const json_t *bdev);
