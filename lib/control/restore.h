/*
 * Bringing saved objects into effect: after a start, after a failure, and when a bdev appears that one
 * depends on. This is the only place where an object waits for a base.
 */
#pragma once

#include "control/object.h"

/* Before any bdev is created. */
void restore_init(void);

/* Makes an object of each entry of the state. None is in effect yet. */
int restore_load(const json_t *entries, const char *directory, struct error *error);

/* `settled` runs once all is tried, or once it is plain that something is slow. The retries go on. */
void restore_start(void (*settled)(void));
void restore_stop(void);

/* After a creation is saved: starts the objects that wait for its bdevs, or lets it wait for its own bases.
 */
void restore_note_created(struct object *object, bool lacks_base);

/* Frees an object whose deletion is saved. Its subsystem may be ready without it. */
void restore_remove_object(struct object *object);

/* After any change: what is pending may now be possible. */
void restore_review(void);

void restore_keep_pending(struct object *object, const char *cause);
