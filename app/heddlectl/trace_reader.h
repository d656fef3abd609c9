/* Reads a target's trace, while it runs or after it has died, and joins its events into commands. */
#pragma once

#include <stdbool.h>

#include <jansson.h>

#include "util/error.h"
#include "util/trace_file.h"

struct event {
	struct trace_entry entry;
	double time; /* In microseconds since tracing began. */
	int core;
	size_t order;		   /* Of recording, within its core. */
	const struct event *begin; /* Of its command; NULL if the ring no longer has that. */
	const struct event *next;  /* Of the same command; NULL after the last. */
};

struct trace {
	struct event *events; /* Oldest first. */
	size_t count;
};

/* The file may be anything at all: it is checked. */
int trace_read(const char *path, struct trace *trace, struct error *error);
void trace_free(struct trace *trace);

static inline enum trace_group event_group(const struct event *event)
{
	return event->entry.point >> 4;
}

static inline enum trace_event event_kind(const struct event *event)
{
	return event->entry.point & 0xf;
}

/* Whether it is a host's command, rather than an I/O of a bdev or an SSD. */
static inline bool event_is_from_host(const struct event *event)
{
	return event_group(event) == TRACE_NVMF_TCP || event_group(event) == TRACE_NVMF_RDMA;
}

/* "buffer wait", and so on: the stage that it begins. */
const char *event_name(const struct event *event);
const char *stage_name(enum trace_event stage);

/* From now on commands name their bdevs, of which the trace has only the UUIDs' starts. Takes over
 * bdev_get_bdevs. */
void trace_set_bdevs(json_t *bdevs);

#define BDEV_TEXT_SIZE 64
#define COMMAND_TEXT_SIZE (128 + BDEV_TEXT_SIZE)

/* For a TRACE_BEGIN event: "read", and then "read cntlid 1 qid 1 cid 7 nsid 1 block 8 bytes 4096". */
const char *command_name(const struct event *begin);
const char *command_describe(const struct event *begin, char text[COMMAND_TEXT_SIZE]);
