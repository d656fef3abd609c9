/* What the files of the bdev core share, and nobody else sees. */
#pragma once

#include "bdev/histogram.h"
#include "bdev/lock.h"
#include "bdev/module.h"
#include "bdev/pool.h"
#include "bdev/stats.h"
#include "util/defaults.h"
#include "util/hash.h"

#define BDEV_SPLIT_CHILDREN 32
#define BDEV_SPLIT_SEGMENTS 16
#define BDEV_MAX_LOCKS 32
#define BDEV_HUNG_TIME (BDEV_HUNG_SECONDS * SECOND)

/* In bdev_io.completion_flags: what happens when the I/O is completed. 0 counts it and hands it back to its
 * caller. */
enum {
	COMPLETION_SAVED_TYPE = 0x0f,
	COMPLETION_FUA_FLUSH = 0x10,   /* Its type is saved while it runs as the flush that its FUA needs. */
	COMPLETION_SPLIT_CHILD = 0x20, /* Only its parent is in flight, and is counted. */
	COMPLETION_EMULATED = 0x40,    /* Only its reads and writes are counted. */
	COMPLETION_SERIALIZED = 0x80,  /* Later I/O that overlaps it may be waiting. */
};

/* In bdev_io.state. */
enum {
	STATE_NOT_STARTED = 1 << 0, /* It has yet to pass the locks, or is emulated and no guard. */
	STATE_OWNS_LOCK = 1 << 1,
	STATE_AWAITED = 1 << 2, /* By a drain. */
	STATE_LOCKED_OUT = 1 << 3,
	STATE_FORCED_FUA = 1 << 4, /* The flag is not its caller's. */
	STATE_THROTTLED = 1 << 5,  /* It waits for a rate limit. */
	STATE_PASSED_LIMITS = 1 << 6,
	STATE_COMPLETED = BDEV_IO_STATE_COMPLETED,
	STATE_GUARDED = 1 << 8, /* A step of a Compare and Write, which already has its turn. */
};

/* One of a stacked bdev's bases. */
struct bdev_base {
	struct bdev *bdev;
	atomic_bool is_removed; /* The stacked bdev goes on without it. */

	/* The control thread's. */
	struct bdev *stacked;
	struct base_claim *claim; /* NULL once it is released. */
	struct list link;
	struct bdev_drain drain;
	struct reactor_iter iter;
};

/* Only that reactor writes the first two. The channel stays as long as the bdev, with its counters. */
struct bdev_on_reactor {
	struct bdev_channel *_Atomic channel;
	uint32_t locks;			    /* As in the channel, which may not exist yet. */
	_Atomic uint64_t limited_in_survey; /* The last that found a backlog at a limit below it. */
};

struct bdev_core {
	struct bdev *bdev;
	_Atomic(struct bdev_histogram *) histogram; /* NULL unless it is enabled. */
	struct list link;
	struct hash_node by_name;
	struct hash_node by_alias;
	struct hash_node by_uuid;
	unsigned int references;
	bool deleted;
	bool is_closing;
	struct work destroy;
	done_fn *done;
	void *context;

	struct reactor_iter iter;
	bool is_iterating;
	bool needs_reconfigure;
	atomic_bool expedited;

	struct bdev_base *bases;
	unsigned int base_count;

	struct task examine;
	bool examines_again;
	struct list *examiner; /* The one whose turn it is. */

	/* The first reactor grants the locks. Another reads an entry while its own bit for that is set. */
	struct bdev_lock *locks[BDEV_MAX_LOCKS];
	struct list waiting_locks;
	struct bdev_overlaps *overlaps;	      /* With serialize_overlap, or with `regions`. */
	struct bdev_regions *_Atomic regions; /* NULL until an emulated Compare and Write needs them. */

	struct qos_group *qos_group;
	struct list qos_group_link;
	struct list limited_link;

	atomic_uint hung_channels;
	_Atomic uint64_t hung_since;

	struct bdev_on_reactor reactors[];
};

struct type_counters {
	struct counter operations;
	struct counter blocks;
	struct counter total_latency;
	struct counter max_latency;
	struct counter inverse_min_latency; /* Its complement, so that 0 means none yet. */
	struct counter errors;
};

/* I/Os that wait for a scratch buffer. Those of a lock's holder wait apart from those that it holds back. */
struct emulation_queue {
	struct list waiting;
	struct buffer_account account;
	struct buffer_allocation scratch; /* For the first in line. */
};

struct bdev_channel_core {
	struct type_counters counters[BDEV_IO_TYPES];
	struct counter latencies[LATENCY_BUCKETS];
	struct bdev_channel *channel;
	unsigned int users;
	bool has_called_expedite;

	struct list locked_out; /* I/Os that wait for the end of a lock. */
	struct list drains;

	struct emulation_queue emulation_queues[2];

	struct list splitting; /* I/Os with blocks that no child covers yet. */
	struct list free_split_children;
	struct split_child *split_children; /* NULL if the bdev never needs any. */

	struct list free_children; /* For I/O to the bases. They grow to the greatest depth seen. */
	struct list nomem_ios;

	/* The module's oldest I/O at the watchdog's last look. It may be gone, and is only compared. */
	const struct bdev_io *suspect;
	uint64_t suspect_started;
	uint64_t suspected_since;
	bool is_hung;
	struct counter throttled_ios;
	struct io_waits waits;

	struct bdev_stats at_reset; /* The control thread's. */

	struct bdev_channel *bases[];
};

/* An I/O passes through these in order. Each calls only those below it. */

/* io.c */
void bdev_update_fast_path(struct bdev *bdev);
void bdev_process_completions(struct task *task);

/* emulate.c */
void bdev_emulate_init(struct bdev_channel *channel);
bool bdev_is_emulated(const struct bdev *bdev, enum bdev_io_type type);
void bdev_emulate(struct bdev_io *io);

/* throttle.c. An I/O that is submitted here has begun, and is checked. */
bool bdev_qos_applies(const struct bdev *bdev, enum bdev_io_type type);
void bdev_qos_submit(struct bdev_io *io);
void bdev_qos_expedite(struct bdev_channel *channel);
void bdev_lift_limits(struct bdev *bdev);
void qos_groups_undefine_all(void);

/* backlog.c. The first is for the control thread, after `is_throttled` is set; the others for a reactor. */
void bdev_note_limits(struct bdev *bdev);
void bdevs_request_survey(void);
bool bdev_is_limited_below(const struct bdev_channel *channel);

/* lock.c */
void bdev_lock_submit(struct bdev_io *io);
void bdev_check_drains(struct bdev_channel *channel);

/* regions.c. The first is for the control thread, and does nothing without memory. */
void bdev_regions_create(struct bdev *bdev);
bool bdev_regions_track(const struct bdev_io *io);
bool bdev_regions_are_drained(const struct bdev_regions *regions, const struct bdev_io *io);

/* Tracks the I/O's regions, and locks them. Once that lock is granted, they may be set drained. */
void bdev_regions_lock(struct bdev_regions *regions, const struct bdev_io *io, struct bdev_lock *lock,
		       void (*locked)(struct bdev_lock *lock));
void bdev_regions_set_drained(struct bdev_regions *regions, const struct bdev_io *io);

/* overlap.c. When its turn has come, an I/O is dispatched. One with COMPLETION_EMULATED gets its `done`. */
int bdev_overlaps_create(struct bdev *bdev);
void bdev_overlap_submit(struct bdev_io *io);
bool bdev_overlap_cancel(struct bdev_io *io);
void bdev_overlap_end(struct bdev_io *io);

/* split.c. The second passes an I/O to the module, whole or as children. */
int bdev_split_init(struct bdev_channel *channel);
void bdev_dispatch(struct bdev_io *io);
void bdev_split_child_completed(struct bdev_io *io);

/* The life of a bdev and its channels. */

/* channel.c */
void bdev_channel_reconfigure(struct bdev_channel *channel);
void bdev_channel_free(struct bdev_channel *channel);

/* watchdog.c */
void bdev_start_watchdog(struct bdev_channel *channel);
void bdev_stop_watchdog(struct bdev_channel *channel);

/* child.c */
int bdev_children_init(struct bdev_channel *channel);
void bdev_children_free(struct bdev_channel *channel);

/* stack.c */
int bdev_claim_bases(struct bdev *bdev, const char *name, const char *const *bases, struct error *error);
void bdev_release_bases(struct bdev *bdev);

/* examine.c */
void bdev_start_examining(struct bdev *bdev);

static inline bool bdev_io_type_has_data(enum bdev_io_type type)
{
	return type == BDEV_IO_READ || type == BDEV_IO_WRITE;
}

static inline bool bdev_io_type_writes(enum bdev_io_type type)
{
	return BDEV_IO_BIT(type) & BDEV_WRITING_TYPES;
}

static inline void bdev_io_trace_begin(const struct bdev_channel *channel, const struct bdev_io *io)
{
	uint64_t length = (uint64_t)io->block_count * channel->bdev->block_size;

	if (trace_is_on(TRACE_BDEV))
		trace_record(TRACE_BDEV, TRACE_BEGIN, io,
			     &(struct trace_entry){ .opcode = io->type,
						    .bdev = trace_bdev_id(channel->bdev->uuid.bytes),
						    .block = io->block,
						    .length = (uint32_t)MIN(length, UINT32_MAX) });
}

/* Whether it reads or changes the contents of its blocks. */
static inline bool bdev_io_type_uses_blocks(enum bdev_io_type type)
{
	return !(BDEV_IO_BIT(type) & (BDEV_IO_BIT(BDEV_IO_FLUSH) | BDEV_SEEK_TYPES));
}
