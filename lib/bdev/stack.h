/* For modules whose bdevs lie on another: the claim on the base, and passing I/O down. */
#pragma once

#include "bdev/module.h"

#define BDEV_STACK_DEPTH 256

/* A claimed base, which several bdevs may share. They are deleted with it, and the last releases it. */
struct bdev_base {
	struct bdev_claim claim;
	char owner[BDEV_NAME_SIZE + 16];
	struct list layers;
	done_fn *released;
	void *context;
};

/* The start of such a module's own bdev struct, which it allocates with malloc(). */
struct bdev_layer {
	struct bdev bdev;
	struct bdev_base *base;
	struct list link;
	uint64_t first_block; /* In the base. */
	bool is_window;	      /* Otherwise it covers all of the base, and follows its size. */
};

struct bdev_forward {
	struct bdev_io io;
	struct bdev_io *upper;
};

/* The start of its channel struct. */
struct bdev_layer_channel {
	struct bdev_channel channel;
	struct bdev_channel *base;
	/* If set, gets each I/O back from the base, with its status, and completes it. */
	void (*returned)(struct bdev_io *io);

	struct list waiting;
	struct list free_forwards;
	unsigned int forwards_touched;
	struct bdev_forward forwards[BDEV_STACK_DEPTH];
};

/* On the control thread. `module` is for messages. Follow it with bdev_base_put(), whatever happens. */
int bdev_base_claim(const char *name, const char *module, struct bdev_base **claimed, struct error *error);

/* Releases and frees the base, unless a layer lies on it. */
void bdev_base_put(struct bdev_base *base);

/* For a bdev that layers claim: `released` comes when the last of them is gone. */
void bdev_base_await_release(const struct bdev *bdev, done_fn *released, void *context);

/*
 * Describes the layer as the base is, with a UUID that follows from the base's and the layer's `name`. The
 * module may then change that, and registers it.
 */
void bdev_layer_init(struct bdev_layer *layer, struct bdev_base *base, const char *name);
int bdev_layer_register(struct bdev_layer *layer, const struct bdev_module *module, const char *name,
			struct error *error);

/* The three above, for one layer on a base of its own. Frees the layer on failure. `uuid` may be zero. */
int bdev_layer_create(struct bdev_layer *layer, const struct bdev_module *module, const char *name,
		      const char *base_name, const struct uuid *uuid, struct error *error);

/* These fit struct bdev_module. The last frees the layer. */
int bdev_layer_open_channel(struct bdev_channel *channel);
void bdev_layer_close_channel(struct bdev_channel *channel);
void bdev_layer_forward(struct bdev_channel *channel, struct bdev_io *io);
void bdev_layer_destroy(struct bdev *bdev);

/* NULL unless it is a layer of that built-in module. A loaded module may have the same name. */
const struct bdev_layer *bdev_layer_of(const struct bdev *bdev, const char *module);

static inline struct bdev *bdev_layer_base(const struct bdev_layer *layer)
{
	return layer->base->claim.bdev;
}
