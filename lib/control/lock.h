/* Named locks for calls on the control thread. A call queues for all of its locks at once, so none can
 * deadlock. */
#pragma once

#include <jansson.h>

#include "reactor/reactor.h"

/* A zeroed set holds no lock. */
struct lock_set {
	struct lock_waiter *waiters;
	size_t count;
	size_t waiting_for;
	struct task granted;
};

/*
 * The names are the keys of an object. Returns 0 if the set holds the locks now; 1 if `granted` will be
 * called, in the order of arrival; or -ENOMEM.
 */
int lock_set_acquire(struct lock_set *set, json_t *names, void (*granted)(struct task *task));
bool lock_set_covers(const struct lock_set *set, const json_t *names);
void lock_set_release(struct lock_set *set);

static inline bool lock_set_is_held(const struct lock_set *set)
{
	return set->count > 0 && set->waiting_for == 0;
}
