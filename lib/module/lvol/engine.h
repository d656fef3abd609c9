/*
 * A loaded store as the reactors see it. Its home reactor makes every change to the metadata and writes the
 * log. The other reactors only read the maps, and send home what needs more.
 */
#pragma once

#include "bdev/lock.h"
#include "module/lvol/disk.h"
#include "module/lvol/replay.h"

/* `resume` comes on the home reactor, never inside the call that starts the wait; with 0 or -EIO. */
struct lvol_waiter {
	struct list link;
	uint64_t sequence;
	void (*resume)(struct lvol_waiter *waiter, int result);
};

enum lvol_level {
	LVOL_WRITTEN,	 /* The base has the page. */
	LVOL_FLUSHED,	 /* The page and its data are on stable storage. */
	LVOL_SEALED,	 /* A load will not verify that data, so it may be overwritten. */
	LVOL_ANNOUNCED,	 /* A page that is written says that it is flushed. */
	LVOL_SUPERBLOCK, /* Counted in generations of the superblock. */
	LVOL_LEVELS,
};

/* The same bytes on their way to two places. One is enough. */
struct lvol_mirrored_write {
	unsigned int left;
	unsigned int failures;
	enum nvme_status status;
	uint64_t sequence;
	uint64_t announces;
};

struct lvol_log {
	uint64_t start; /* The pages from here on must not be overwritten. */
	uint64_t next_sequence;
	uint64_t last_record; /* Its page. */
	uint64_t reached[LVOL_LEVELS];
	uint64_t wanted[LVOL_LEVELS];
	struct list waiters[LVOL_LEVELS];
	uint64_t recovery_end; /* Unless 0, no page may announce anything until this one is flushed. */
	uint64_t hold_until;   /* No page is written before this generation of the superblock. */

	struct list queue; /* Pages that are not written yet. */
	struct lvol_log_page *open_page;
	struct list free_pages;
	size_t free_count;
	struct lvol_layer_set last_layers;
	bool is_in_transaction;

	struct lvol_mirrored_write pages;
	struct lvol_mirrored_write superblock;
	struct lvol_disk_superblock *superblock_buffer;
	unsigned int weaker_superblock; /* The copy that may be bad or old. */
	bool is_flushing;
	uint64_t flush_covers;
	uint64_t flush_seals;
	struct timer seal_timer;
	struct timer retry_timer; /* It runs after a failure. */
};

struct lvol_checkpoint {
	struct lvol_checkpoint_mark mark; /* Its start is 0 if none is running. */
	bool is_wanted;
	bool is_resumed; /* Until its first step after a load. */
	uint64_t last_pages;
	struct lvol_waiter waiter;
};

/* What has been given up, and may still be in use by a reader, or by the log that a crash would leave. */
struct lvol_garbage {
	bitmap_word *physical;
	uint32_t first; /* No bit is set outside these. */
	uint32_t end;
	uint8_t clear_method;
	struct lvol_cluster *clusters;
	struct list layers;
};

struct lvol_reclaim {
	struct lvol_garbage next;
	struct lvol_garbage current;
	bool is_running;
	bool is_busy; /* With a message or an I/O. */
	uint32_t index;
	uint32_t clearing; /* So many clusters from `current.first` on. */
	uint32_t lowest_free;
	struct lvol_waiter waiter;
	struct message message;

	struct bdev_drain drain;
	bool is_draining;
	struct list draining;
	struct list to_drain;
};

struct lvol_engine {
	struct lvol_metadata metadata;
	struct lvol_disk base;
	struct reactor *home;
	struct lvol_shortcut *shortcuts; /* LVOL_SHORTCUTS for each reactor. */
	bool has_write_cache;

	_Alignas(CACHE_LINE) _Atomic uint64_t refused_writes;
	struct task task;
	struct list blocked; /* Waiters that try again after any progress. */
	bool has_progressed;
	struct lvol_waiter *closer;

	struct list unsealed;	 /* struct lvol_fill, by rising sequence. */
	uint32_t unsealed_count; /* These two include those in flight. */
	uint64_t unsealed_subclusters;
	struct lvol_log log;
	struct lvol_checkpoint checkpoint;
	struct lvol_reclaim reclaim;
};

/* The rest is for the home reactor. */

static inline void lvol_engine_kick(struct lvol_engine *engine)
{
	reactor_defer(engine->home, &engine->task);
}

static inline void lvol_engine_progress(struct lvol_engine *engine)
{
	engine->has_progressed = true;
	lvol_engine_kick(engine);
}

/* For what has failed with -EAGAIN. */
static inline void lvol_engine_block(struct lvol_engine *engine, struct lvol_waiter *waiter,
				     void (*resume)(struct lvol_waiter *waiter, int result))
{
	waiter->resume = resume;
	list_append(&engine->blocked, &waiter->link);
}

static inline void lvol_waiters_resume(struct list *waiters, int result)
{
	struct list due = LIST_INITIALIZER(due);

	list_append_all(&due, waiters);
	for (struct lvol_waiter *waiter; (waiter = list_pop(&due, struct lvol_waiter, link));)
		waiter->resume(waiter, result);
}
