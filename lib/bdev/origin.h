/*
 * Tells a store or an array that the target has made from an image of one that a host has written. The
 * target's own records the bdev's storage_id, which no host is told. For the control thread.
 */
#pragma once

#include "bdev/bdev.h"

/* Hosts may have had it before, and it cannot say. `facts` must last, and include one that no host is told.
 */
void bdev_set_storage_id(struct bdev *bdev, const void *facts, size_t length);

/* For a bdev that is made of `base`. It is not the base's own, so that a store is not loaded from beneath. */
struct uuid bdev_storage_id_above(const struct bdev *base);

/* For each base of a loaded module's bdev. The first gives the ID, if it has none. */
void bdev_inherit_origin(struct bdev *bdev, const struct bdev *base);

/* Whether the ID is that of `base`, or of a bdev that was made of it. */
bool bdev_is_storage_id_from(const struct bdev *base, const struct uuid *id);

/* Whether a format that records this ID may be loaded from the bdev. */
bool bdev_trusts_format(const struct bdev *bdev, const struct uuid *id);

/* A host's data is about to be written to it, and so to its bases. */
void bdev_note_host_data(struct bdev *bdev);
