/* Tracepoints. While its group is off, one costs a load and a branch. */
#pragma once

#include <sched.h>
#include <stdbool.h>

#include "util/error.h"
#include "util/trace_file.h"

#define TRACE_DEFAULT_ENTRIES 65536
#define TRACE_MAX_ENTRIES (1U << 24)

extern __attribute__((visibility("hidden"))) atomic_uint trace_enabled_groups;

/* A quicker first look, where the group itself would have to be loaded. */
static inline bool trace_any_is_on(void)
{
	return unlikely(atomic_load_explicit(&trace_enabled_groups, memory_order_relaxed));
}

static inline bool trace_is_on(enum trace_group group)
{
	return unlikely(atomic_load_explicit(&trace_enabled_groups, memory_order_acquire) & 1U << group);
}

/*
 * Only after trace_is_on(). `details` gives the fields after `point`; fill it in OUT_OF_LINE, or it costs a
 * stack frame also while tracing is off. A thread without a ring records nothing.
 */
void trace_record(enum trace_group group, enum trace_event event, const void *object,
		  const struct trace_entry *details);

void trace_record_end(enum trace_group group, const void *object, unsigned int status);

static inline void trace_step(enum trace_group group, enum trace_event event, const void *object)
{
	if (trace_is_on(group))
		trace_record(group, event, object, NULL);
}

static inline void trace_end(enum trace_group group, const void *object, unsigned int status)
{
	if (trace_is_on(group))
		trace_record_end(group, object, status);
}

/* Gives the calling thread the ring of the reactor with this index. */
void trace_use_ring(unsigned int index);

/* The rest is for one thread, the control thread. */

/* Before tracing is first on: a ring for each core. `entries` is rounded up to a power of two. */
void trace_configure(const cpu_set_t *cores, uint32_t entries);

/* Reads names separated by commas, "all", or a hexadecimal mask. */
int trace_parse_groups(const char *text, unsigned int *groups, struct error *error);

/* Makes the file when it is first needed. */
int trace_set_groups(unsigned int groups, struct error *error);

/* NULL while there is no file. */
const char *trace_path(void);

/* Once the reactors have stopped. It removes the file. */
void trace_close(void);
