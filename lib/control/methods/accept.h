/* heddle_accept_disk, and changes of a bdev's saved identity. */
#pragma once

#include "control/call.h"

extern const struct handler accept_handlers[];

/* A change's `check` cannot wait for a worker. So the client's call does that, and then makes the change. */
struct identity_change {
	struct call *call; /* The client's. */
	struct handler handler;
};

/* `size` bytes that begin with a change of `object`, which has no `check` yet. NULL, with call->error. */
void *identity_change_new(struct call *call, const struct object *object, size_t size);

/* Both end the client's call and free the change: the first after making it, the second instead. */
void identity_change_start(struct identity_change *change);
void identity_change_end(struct identity_change *change, const struct error *error);

/* In the change's `check` and `run`. */
static inline void *identity_change_of(const struct call *call)
{
	return call->finished_context;
}

/* The object of the bdev that a call names, or NULL. */
const struct object *accept_find_object(struct call *call, char key[KEY_SIZE]);

/* For a `check` of heddle_accept_disk: fails if the call asks for what only a pending bdev allows. */
int accept_check_active(struct call *call);
