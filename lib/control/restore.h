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

/* `done` runs when every object has been tried, or after 2 s. The retries go on after that. */
void restore_start(void (*done)(void));
void restore_stop(void);

/* For an upgrade: no attempt begins meanwhile, unless a call or a bdev's arrival brings it about. */
void restore_suspend(bool is_suspended);

/* After a creation is saved: starts the objects that wait for its bdevs, or lets it wait for its own bases.
 */
void restore_note_created(struct object *object, bool lacks_base);

/* Frees an object whose deletion is saved. Its subsystem may be ready without it. */
void restore_remove_object(struct object *object);

/* After any change: what is pending may now be possible. */
void restore_schedule_retry(void);

void restore_set_pending(struct object *object, const char *cause);

/* False only if no object is pending. */
bool restore_has_pending(void);
