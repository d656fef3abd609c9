/* What a kind of block device implements, and what the core offers to it. */
#pragma once

#include "bdev/bdev.h"

struct bdev_module {
	const char *name;
	const char *product_name;
	size_t channel_size; /* Of the struct that starts with struct bdev_channel. It is zeroed once. */

	/* On the channel's reactor. None may block, and all but `submit` may be NULL. */
	int (*open_channel)(struct bdev_channel *channel);
	void (*close_channel)(struct bdev_channel *channel);
	/* Gets only types in io_types, in range and within the limits. Ends each with bdev_io_complete(). */
	void (*submit)(struct bdev_channel *channel, struct bdev_io *io);
	/*
	 * Follows bdev_reconfigure(), and the setting of `expedited`: then finish or fail what is held back
	 * on purpose, or may never end.
	 */
	void (*reconfigure)(struct bdev_channel *channel);

	/* On the control thread, with every channel gone. Calls bdev_destroyed(), at once or later. */
	void (*destroy)(struct bdev *bdev);
};

/* On the channel's reactor, also inside `submit`. */
static inline void bdev_io_complete(struct bdev_io *io, enum nvme_status status)
{
	struct bdev_channel *channel = io->channel;

	io->status = status;
	list_append(&channel->completed, &io->link);
	reactor_defer(channel->reactor, &channel->deliver);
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
 * The module embeds a zeroed struct bdev and describes the device in it first. A zero UUID becomes a random
 * one, and a zero physical block size the block size. After a failure the struct is still the module's.
 */
int bdev_register(struct bdev *bdev, const struct bdev_module *module, const char *name, struct error *error);

/* Tells the claimant, if the count differs. */
void bdev_resize(struct bdev *bdev, uint64_t block_count);

/* Has `reconfigure` called soon for every open channel: a setting that held I/O depends on has changed. */
void bdev_reconfigure(struct bdev *bdev);

/* Whether bdev_delete() has been called. A module whose device vanishes calls that itself, once. */
bool bdev_is_deleted(const struct bdev *bdev);

/* The core is done with `bdev` when this returns, and the module frees it. */
void bdev_destroyed(struct bdev *bdev);

/* Around slow work, such as an asynchronous creation, that bdev_delete_all() must wait for. */
void bdev_work_begin(void);
void bdev_work_end(void);

/* Whether such work should give up rather than wait any longer. */
bool bdev_is_shutting_down(void);
