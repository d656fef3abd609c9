/* Named locks for calls on the control thread. A ticket queues for all of its locks at once: no deadlock. */
#pragma once

#include <jansson.h>

#include "reactor/reactor.h"

/* All zero holds nothing. */
struct ticket {
	struct place *places;
	size_t count;
	size_t missing;
	struct task granted;
};

/*
 * The names are the keys of an object. Returns 0 if it holds them now; 1 if `granted` will be called, in the
 * order of arrival; or -ENOMEM.
 */
int ticket_take(struct ticket *ticket, json_t *names, void (*granted)(struct task *task));
bool ticket_covers(const struct ticket *ticket, const json_t *names);
void ticket_return(struct ticket *ticket);
