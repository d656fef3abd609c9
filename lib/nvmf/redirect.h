/*
 * Changing a namespace's bdev under I/O. Its commands first pass through a filter, a bdev that sends them on
 * to the old one and to the new one, and then go to either of the two. For the control thread.
 */
#pragma once

#include "nvmf/namespace.h"

/* Embedded by its owner, who sets the first two members. */
struct redirect {
	/* The namespace is hidden, and its removal waits for redirect_end(). */
	void (*removed)(struct redirect *redirect);
	/* While it is true, the filter must submit with bdev_submit_locked(). */
	atomic_bool *filter_owns_lock;

	struct namespace *ns;
	struct bdev *filter;
	struct bdev *origin;
	struct bdev_channel **channels; /* For each reactor, the one that the namespace does not use now. */
	struct reactor_iter iter;
	struct bdev_lock filter_lock;
	struct bdev_lock lock;
	struct bdev_drain drain;
	int result;
	bool is_removed;
	void (*done)(struct redirect *redirect, int result);
};

/* Keeps the namespace, and its claim, until redirect_end(). Returns 0 or -ENOMEM. */
int redirect_begin(struct redirect *redirect, struct namespace *ns);

/* After 0, all I/O that went past the filter has ended. The caller has claimed the filter. */
void redirect_through(struct redirect *redirect, struct bdev *filter,
		      void (*done)(struct redirect *redirect, int result));

/*
 * Leaves the namespace on `bdev`, which is its own, or one that is unclaimed and open on every reactor. By
 * now the filter uses no other. `done` may come at once.
 */
void redirect_end(struct redirect *redirect, struct bdev *bdev,
		  void (*done)(struct redirect *redirect, int result));
