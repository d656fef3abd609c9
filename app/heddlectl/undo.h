/* Calls that are taken back if a later one fails, or if the user interrupts them. */
#pragma once

#include <signal.h>

#include "client.h"

struct undo {
	struct client *client;
	json_t *before; /* The target's objects. NULL if it cannot tell them, and then nothing is taken back.
			 */
	json_t *sent;	/* An array of the calls that took effect, or may have. */
	json_t *keys;	/* A set of the objects that are known to have been touched. */
	json_t *served; /* The NQN that each bdev was a namespace of before. */
	bool is_taking_back;
	sigset_t signals;
};

/* `fetched` is from objects_fetch(), or NULL to have it called. After 0, undo_end() must follow. */
int undo_begin(struct undo *undo, struct client *client, const json_t *fetched, struct error *error);

/* As client_call(). The call is one that may be repeated, as from a file, so a RAM disk gets new identifiers.
 */
int undo_call(struct undo *undo, const char *method, json_t *params, struct error *error);

/* If `result` is a failure, puts the objects that the calls touched back as they were. Returns `result`. */
int undo_end(struct undo *undo, int result);
