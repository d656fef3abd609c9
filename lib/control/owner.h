/*
 * The object that creates a bdev is its owner. The bdev registry says whether a bdev exists, and a bdev need
 * not have an owner.
 */
#pragma once

#include "control/object.h"

/* The root of the owner's key, which is also the name of the bdev's lock. There may be no such object. */
void owner_key(const char *bdev_name, char key[KEY_SIZE]);

/* NULL if there is none. Of several, such as the paths of a controller, an active one is preferred. */
struct object *owner_find(const char *bdev_name);

/* The registered bdevs of an object. `previous` is NULL for the first. */
struct bdev *owner_next_bdev(const struct object *object, const struct bdev *previous);

/*
 * Whether an object may be put on this bdev now. Fails with -EAGAIN if the bdev's owner is pending, -EBUSY
 * while its deletion is being saved, and -ENODEV if it does not exist or its creation is not saved yet.
 */
int owner_check_bdev(const char *bdev_name, struct error *error);

/* The same for the parent and for every base of an object with this key and these parameters. */
int owner_check_dependencies(const struct object_kind *kind, const char *key, const json_t *params,
			     struct error *error);
