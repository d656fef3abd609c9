/* New identifiers for a namespace whose data is not what hosts knew under the old ones. */
#pragma once

#include "bdev/bdev.h"
#include "nvmf/namespace.h"

/* `options` has the identifiers that the call gave. They change only if the bdev's data is new. */
void namespace_identifiers_adjust(const struct bdev *bdev, struct namespace_options *options);
