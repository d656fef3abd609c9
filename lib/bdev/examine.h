/* Modules look at each new bdev for a format of their own. For the control thread. */
#pragma once

#include "bdev/bdev.h"

struct bdev_examiner {
	/*
	 * May read the bdev with bdev_submit_from_control(), and stack bdevs on it. It ends, at once or
	 * later, with bdev_examine_done(). The examiners take turns until the bdev is claimed.
	 */
	void (*examine)(const struct bdev_examiner *examiner, struct bdev *bdev);
	/* May be NULL. Whether it is about to make a bdev of what it has found otherwise. */
	bool (*is_busy)(void);
	struct list link;
};

/* The second once no bdev is left. */
void bdev_add_examiner(struct bdev_examiner *examiner);
void bdev_remove_examiner(struct bdev_examiner *examiner);

void bdev_examine_done(struct bdev *bdev);

/* It is asked before each examiner's turn. Without one, every bdev is examined. */
void bdev_set_examine_filter(bool (*may_examine)(const struct bdev *bdev));

/* An examiner asks again when it has read the bdev, since it may have been given to a host meanwhile. */
bool bdev_may_examine(const struct bdev *bdev);

/* Examines it again, even if it has skips_examine. */
void bdev_examine(struct bdev *bdev);

bool bdev_is_examining(void);

/* `callback` runs whenever that turns false. */
void bdev_on_all_examined(void (*callback)(void));
