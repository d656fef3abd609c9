/* The new process, as the old one sees it. On the control thread. */
#pragma once

#include <sys/types.h>

#include <jansson.h>

#include "control/options.h"
#include "util/error.h"

struct child {
	pid_t pid; /* 0 if there is none. */
	int fd;	   /* The channel. */
};

/* Before the runtime starts, since that narrows the affinity which a child would inherit. */
void child_remember_affinity(void);

/*
 * Refuses what is no program, and what others than root and this user could have put there. A worker looks at
 * the path, so `done` may come late, or never if that hangs.
 */
void child_check_program(const char *program, done_fn *done, void *context);

int child_start(struct child *child, const char *program, char *const *arguments, struct error *error);

/*
 * Sends CHANNEL_CONFIGURATION. `program` is what its own next upgrade runs by default. `closing` is NULL, or
 * from closing_hand_over().
 */
int child_configure(const struct child *child, const char *program, bool is_fallback, json_t *closing,
		    struct error *error);

/* Sends CHANNEL_EARLY, with the early items of `handover_outgoing`, which then has them no more. */
int child_send_early(const struct child *child, struct error *error);

/*
 * Kills it, and waits a bounded time for its end. If `error` says that it has left the channel, that becomes
 * the way in which it ended. `error` may be NULL.
 */
void child_end(struct child *child, struct error *error);

/* Kills one that has not got the state, and so cannot write. It hardly waits, since its files may hang. */
void child_discard(struct child *child);
