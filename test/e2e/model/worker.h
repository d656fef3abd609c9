/*
 * A thread that does random I/O on one queue, and holds every result against the model. Each disk begins with
 * a block that all workers of all hosts share. After it, each has REGION_BLOCKS of its own.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

#include <heddle/heddle.h>

#include "util/macros.h"

#define REGION_BLOCKS 256
#define DISKS 3
#define RAM_DISK 2 /* It alone may be replaced by an empty one, and its first block is not used. */

#define COUNTS(X)            \
	X(read)              \
	X(write)             \
	X(flush)             \
	X(write_zeroes)      \
	X(trim)              \
	X(compare)           \
	X(compare_and_write) \
	X(mismatch)          \
	X(shared_increment)  \
	X(shared_race_lost)  \
	X(backend_error)     \
	X(namespace_missing) \
	X(outcome_unknown)   \
	X(given_up)          \
	X(aborted)           \
	X(retry)             \
	X(new_ram_disk)      \
	X(path_down)         \
	X(path_timed_out)    \
	X(path_inaccessible)

#define AS_ENUMERATOR(name) COUNT_##name,
enum count {
	COUNTS(AS_ENUMERATOR) COUNT_KINDS
};

struct host {
	struct heddle_controller *controller;
	uint64_t seed;
	uint32_t pause_us;    /* The longest rest between two batches. */
	bool is_impatient;    /* Its I/O may be given up, or cancelled. */
	atomic_bool auditing; /* Workers finish their I/O, read all back, write once more, and rest. */
	atomic_bool stopping;
	atomic_uint resting;
	atomic_uint cancellations;
	_Atomic uint64_t counts[COUNT_KINDS];
};

/* `number` is different for each worker of each host. */
struct worker *worker_start(struct host *host, unsigned int number);
void worker_join(struct worker *worker);

/* Says what does not hold, and ends the process. */
_Noreturn void violation(const char *format, ...) PRINTF_LIKE(1);
