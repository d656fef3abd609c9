/* The socket between the daemon and its successor. Every call blocks, until a deadline on clock_now(). */
#pragma once

#include "util/handover.h"

/* The new program finds its end of the socket at this descriptor, if this variable is set. */
#define CHANNEL_FD 3
#define CHANNEL_VARIABLE "HEDDLE_HANDOVER"

/* In their order. The new process sends the first, and then the two take turns. */
enum channel_message {
	CHANNEL_HELLO,	       /* Only its version counts. */
	CHANNEL_CONFIGURATION, /* The items of struct upgrade_settings. */
	CHANNEL_READY,	       /* It knows the configuration's methods, and has started its threads. */
	CHANNEL_EARLY,	       /* The early items, such as open files. The old process still serves. */
	CHANNEL_OPENED,	       /* Its modules have done with them what can be done before the pause. */
	CHANNEL_STATE,	       /* The old process has closed its bdevs. All other items. */
	CHANNEL_LOADED,	       /* It could serve, but has not touched a host's socket. */
	CHANNEL_GO,	       /* From here on there is no way back. */
	CHANNEL_SERVING,
	CHANNEL_REFUSAL, /* In place of any of the new process's messages, with the reason. */
};

/* The item "settings" of CHANNEL_CONFIGURATION. The other items are text. */
struct upgrade_settings {
	uint32_t log_level;
	uint32_t trace_groups;
	uint32_t descriptors; /* About how many the old process has. */
	uint32_t is_fallback; /* The old program, after the new one has failed. It takes whatever it can. */
};

/* `items` may be NULL. */
int channel_send(int fd, enum channel_message message, const struct handover *items, uint64_t deadline,
		 struct error *error);

/*
 * Adds the message's items to `items`, which may be NULL. -EPIPE if the peer has gone, -EPROTONOSUPPORT if it
 * has another version, and -ECANCELED with its reason if it refuses.
 */
int channel_receive(int fd, enum channel_message expected, struct handover *items, uint64_t deadline,
		    struct error *error);

/* Whether a message has begun, or the peer has gone. It does not block. */
bool channel_has_input(int fd);

void channel_refuse(int fd, const char *reason);
