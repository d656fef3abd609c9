/* What a kind of block device implements, and what the block layer offers to it. */
#pragma once

#include <heddle/module.h>
#include <jansson.h>

#include "bdev/bdev.h"

#define BDEV_IO_STATE_COMPLETED 0x80 /* In bdev_io.state, for the assertion below. */

struct bdev_module {
	const char *name;
	const char *product_name;
	struct heddle_bdev_ops ops; /* <heddle/module.h> describes them. Their `size` is not needed here. */
	/* Its "driver_specific" in bdev_get_bdevs. May be NULL. */
	json_t *(*describe)(const struct bdev *bdev);
	/* May be NULL. Returns whether the bdev is thin, and then how many of its blocks take space. */
	bool (*count_allocated)(const struct bdev *bdev, uint64_t *blocks);
	/* May be NULL. Sets may_hold_host_data, and keeps that with the storage. */
	void (*note_host_data)(struct bdev *bdev);
	/* May be NULL. bdev_is_storage_id_from(), for the bdevs that it holds other than as bases. */
	bool (*has_member_id)(const struct bdev *bdev, const struct uuid *id);
	bool shares_bases; /* Its bdevs may have a base in common, as partitions do. */
};

/* On the channel's reactor, also inside `submit`. */
static inline void bdev_io_complete(struct bdev_io *io, enum nvme_status status)
{
	struct bdev_channel *channel = io->channel;

	if (BUILT_WITH_DEBUG_ASSERTIONS) {
		assert(!(io->state & BDEV_IO_STATE_COMPLETED));
		io->state |= BDEV_IO_STATE_COMPLETED;
	}
	io->status = status;
	list_append(&channel->completed, &io->link);
	reactor_defer(channel->reactor, &channel->completion_task);
}

static inline uint64_t bdev_io_offset(const struct bdev_io *io)
{
	return io->block * io->channel->bdev->block_size;
}

static inline uint64_t bdev_io_length(const struct bdev_io *io)
{
	return (uint64_t)io->block_count * io->channel->bdev->block_size;
}

/* The rest is for the control thread. */

/* -EINVAL unless it is a power of two that NVMe hosts can use. */
int bdev_check_block_size(const char *name, uint32_t block_size, struct error *error);

/* -EINVAL, -ENAMETOOLONG or -EEXIST. bdev_register() checks too; this spares slow work before it. */
int bdev_check_name(const char *name, struct error *error);

/*
 * The module allocates a struct that starts with a zeroed struct bdev, and describes the device in that
 * first. A zero UUID becomes a random one, and a zero physical block size the block size. The block layer
 * frees the struct after `destroy`. After a failure it is still the module's.
 *
 * `bases` is NULL, or the names of the bdevs to stack it on, ending with NULL: see stack.h.
 */
int bdev_register(struct bdev *bdev, const struct bdev_module *module, const char *name,
		  const char *const *bases, struct error *error);

/* Tells the claimant, if the count differs. */
void bdev_resize(struct bdev *bdev, uint64_t block_count);

/* Replaces its alias. Fails as bdev_check_name() does, or with -ENOMEM, and then it has none. */
int bdev_set_alias(struct bdev *bdev, const char *alias, struct error *error);

/* For good. Writes that have been submitted may still reach the module. */
void bdev_set_read_only(struct bdev *bdev);

/* Has `reconfigure` called soon for every open channel: a setting that held I/O depends on has changed. */
void bdev_reconfigure(struct bdev *bdev);

/* Whether bdev_delete() has been called. A module whose device vanishes calls that itself, once. */
bool bdev_is_deleted(const struct bdev *bdev);

/* False once it is deleted and has lost its last user, as in its `close`. Then it gives no reference. */
bool bdev_takes_io(const struct bdev *bdev);

/* Ends the module's `close`. */
void bdev_closed(struct bdev *bdev);

/* Around slow work, such as an asynchronous creation, that bdev_delete_all() must wait for. */
void bdev_work_begin(void);
void bdev_work_end(void);

/* Whether such work should give up rather than wait any longer. */
bool bdev_is_shutting_down(void);

/* Every bdev that is registered, or whose deletion has not ended. */
void bdevs_visit_unclosed(void (*visit)(const struct bdev *bdev, void *context), void *context);
