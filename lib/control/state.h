/* The state directory, from the control thread. Workers do the writing. */
#pragma once

#include <stdbool.h>

#include <jansson.h>

#include "util/error.h"

/* These two block. *entries is NULL for an empty directory, and valid until the first save. */
int state_open(const char *directory, const json_t **entries, struct error *error);
void state_close(void);

/* Leaves the journal to another process. */
void state_let_go(void);

/* An absolute path, or NULL if there is none. Any thread may call this, even after state_close(). */
const char *state_directory(void);

/* Saving starts off, so that a configuration file can be loaded first and then saved as a whole. */
void state_start_saving(void);

/*
 * Saves one change (see journal.h), with those that came while the last was written. `done` is called once:
 * inside this call if nothing is being saved or memory runs out, and otherwise later.
 */
void state_save(json_t *change, done_fn *done, void *context);

/* Whether the next start may find a change whose save has failed. A save that succeeds ends that. */
bool state_is_in_doubt(void);

/* Writes the whole journal anew, whatever has become of its file. `done` is called as by state_save(). */
void state_rewrite(done_fn *done, void *context);
