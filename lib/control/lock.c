/* A lock exists while somebody holds it or waits for it. The first in its queue is the holder. */
#include "control/lock.h"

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

struct place {
	struct list link;
	struct lock *lock;
	struct ticket *ticket;
};

static struct hash_table locks;

static struct lock *find_or_make(const char *name)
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

int ticket_take(struct ticket *ticket, json_t *names, void (*granted)(struct task *task))
{
	const char *name;
	json_t *unused;

	*ticket = (struct ticket){ .granted.run = granted };
	ticket->places = calloc(json_object_size(names) + 1, sizeof(*ticket->places));
	if (!ticket->places)
		return -ENOMEM;
	json_object_foreach(names, name, unused) {
		struct place *place = &ticket->places[ticket->count];

		*place = (struct place){ .lock = find_or_make(name), .ticket = ticket };
		if (!place->lock) {
			ticket_return(ticket);
			return -ENOMEM;
		}
		ticket->count++;
		ticket->missing += !list_is_empty(&place->lock->queue);
		list_append(&place->lock->queue, &place->link);
	}
	return ticket->missing > 0;
}

bool ticket_covers(const struct ticket *ticket, const json_t *names)
{
	size_t covered = 0;

	for (size_t i = 0; i < ticket->count; i++)
		covered += json_object_get(names, ticket->places[i].lock->name) != NULL;
	return covered == json_object_size(names);
}

static void leave(struct place *place)
{
	struct lock *lock = place->lock;
	bool was_holder = lock->queue.next == &place->link;

	list_remove(&place->link);

	struct place *next = list_first(&lock->queue, struct place, link);

	if (!next) {
		hash_remove(&locks, &lock->by_name);
		free(lock);
	} else if (was_holder && --next->ticket->missing == 0) {
		reactor_defer(runtime_control(), &next->ticket->granted);
	}
}

void ticket_return(struct ticket *ticket)
{
	for (size_t i = 0; i < ticket->count; i++)
		leave(&ticket->places[i]);
	task_cancel(&ticket->granted);
	free(ticket->places);
	*ticket = (struct ticket){ 0 };
}
