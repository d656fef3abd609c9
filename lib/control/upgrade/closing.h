/* The old process's wait for its backends to close. On the control thread. */
#pragma once

#include <jansson.h>

#include "control/options.h"
#include "util/error.h"

/* Calls `missed` if no bdev has closed for `timeout`, or for 2 s if that is longer. */
void closing_watch(uint64_t timeout, void (*missed)(const struct error *error));

/*
 * After a miss. Returns the roots of the keys of the objects that the next process must leave alone, or NULL.
 * It also adds the item "closing" to `handover_outgoing`: a socket that stays open until closing_end().
 */
json_t *closing_hand_over(struct error *error);

/* Once the next process serves. This one ends with it, should the backends never close. */
void closing_linger(const struct control_options *options);

/* When all have closed. */
void closing_end(void);
