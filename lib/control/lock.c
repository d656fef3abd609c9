/* A lock exists while somebody holds it or waits for it. The first in its queue is the holder. */
#include "control/lock.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "reactor/runtime.h"

struct lock {
	const char *name;
	struct list queue;
	char storage[];
};

struct place {
	struct list link;
	struct lock *lock;
	struct ticket *ticket;
};

static void *locks;

static int compare_locks(const void *a, const void *b)
{
	return strcmp(((const struct lock *)a)->name, ((const struct lock *)b)->name);
}

static struct lock *find_or_make(const char *name)
{
	size_t size = strlen(name) + 1;
	struct lock *lock = malloc(sizeof(*lock) + size);

	if (!lock)
		return NULL;
	lock->name = memcpy(lock->storage, name, size);
	list_init(&lock->queue);

	struct lock **found = tsearch(lock, &locks, compare_locks);

	if (found && *found == lock)
		return lock;
	free(lock);
	return found ? *found : NULL;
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
		tdelete(lock, &locks, compare_locks);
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
