/* A lock exists while somebody holds it or waits for it. The first in its queue is the holder. */
#include "control/lock.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "reactor/runtime.h"
#include "util/hash.h"

struct lock {
	struct hash_node by_name;
	struct list queue;
	char name[];
};

struct lock_waiter {
	struct list link;
	struct lock *lock;
	struct lock_set *set;
};

static struct hash_table locks;

static struct lock *find_or_create(const char *name)
{
	struct lock *lock = hash_entry(hash_find_string(&locks, name), struct lock, by_name);
	size_t size = strlen(name) + 1;

	if (lock)
		return lock;
	lock = malloc(sizeof(*lock) + size);
	if (!lock)
		return NULL;
	memcpy(lock->name, name, size);
	list_init(&lock->queue);
	hash_add_string(&locks, &lock->by_name, lock->name);
	return lock;
}

int lock_set_acquire(struct lock_set *set, json_t *names, void (*granted)(struct task *task))
{
	const char *name;
	json_t *unused;

	assert(!set->waiters);
	*set = (struct lock_set){ .granted.run = granted };
	set->waiters = calloc(json_object_size(names) + 1, sizeof(*set->waiters));
	if (!set->waiters)
		return -ENOMEM;
	json_object_foreach(names, name, unused) {
		struct lock_waiter *waiter = &set->waiters[set->count];

		*waiter = (struct lock_waiter){ .lock = find_or_create(name), .set = set };
		if (!waiter->lock) {
			lock_set_release(set);
			return -ENOMEM;
		}
		set->count++;
		set->waiting_for += !list_is_empty(&waiter->lock->queue);
		list_append(&waiter->lock->queue, &waiter->link);
	}
	return set->waiting_for > 0;
}

bool lock_set_covers(const struct lock_set *set, const json_t *names)
{
	size_t covered = 0;

	for (size_t i = 0; i < set->count; i++)
		covered += json_object_get(names, set->waiters[i].lock->name) != NULL;
	return covered == json_object_size(names);
}

static void remove_waiter(struct lock_waiter *waiter)
{
	struct lock *lock = waiter->lock;
	bool was_holder = lock->queue.next == &waiter->link;

	list_remove(&waiter->link);

	struct lock_waiter *next = list_first(&lock->queue, struct lock_waiter, link);

	if (!next) {
		hash_remove(&locks, &lock->by_name);
		free(lock);
	} else if (was_holder) {
		assert(next->set->waiting_for > 0);
		if (--next->set->waiting_for == 0)
			reactor_defer(runtime_control(), &next->set->granted);
	}
}

void lock_set_release(struct lock_set *set)
{
	for (size_t i = 0; i < set->count; i++)
		remove_waiter(&set->waiters[i]);
	task_cancel(&set->granted);
	free(set->waiters);
	*set = (struct lock_set){ 0 };
}
