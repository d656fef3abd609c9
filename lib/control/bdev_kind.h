/* What the methods of most kinds of bdev share. The object's key is "bdev\tNAME". */
#pragma once

#include "bdev/module.h"
#include "control/call.h"

/* The common members of their struct object_kind. It needs a `make_key` too. */
#define BDEV_KIND(of_module) \
	.section = "bdev", .stage = STAGE_BDEV, .destroy = bdev_kind_destroy, .module = (of_module)

/* Further members for a stacked bdev. SPDK saves configurations that list such a bdev before its base. */
#define STACKED_KIND(function) .bases = (function), .claims_bases = true, .waits_for_bases = true

/* For methods whose parameter "name" is the bdev's. */
int bdev_kind_make_key(struct call *call);
int bdev_kind_destroy(struct call *call);

/* The bdev that the call's key names. NULL if it is missing, or of another module than the kind's. */
struct bdev *bdev_kind_find(const struct call *call);

/* A bdev_created_fn whose context is the call. It returns the name. */
void bdev_kind_created(void *context, struct bdev *bdev, const struct error *error);

/* The `check` of a stacked bdev's creation, which may have to wait for its base. */
int bdev_kind_check_stacked(struct call *call);

/* For its `run`. If the base is missing, this returns NULL and sets call->lacks_base. */
struct bdev *bdev_kind_find_base(struct call *call);

/* Under --check: a bdev that takes the place of one whose device must not be touched. `uuid` may be NULL. */
int bdev_create_placeholder(const char *name, uint32_t block_size, const struct uuid *uuid,
			    struct error *error);
