/* Bringing saved objects back, and trying again for those that are pending. */
#pragma once

#include "control/object.h"

/* Makes an object of each entry of the state. None is in effect yet. */
int restore_load(const json_t *entries, const char *directory, struct error *error);

/* `settled` runs once all is tried, or once it is plain that something is slow. The retries go on. */
void restore_start(void (*settled)(void));
void restore_stop(void);

/* A subsystem takes no Connect while a part of it is pending. */
void restore_update_readiness(void);

/* After any change: what is pending may now be possible, or gone. */
void restore_review(void);

/* False means that nothing is. */
bool restore_has_pending(void);
void restore_keep_pending(struct object *object, const char *cause);
