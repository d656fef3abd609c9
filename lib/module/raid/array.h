/*
 * What the files of the raid module share. All is the control thread's unless it says otherwise.
 *
 * Whatever happens to an array only changes its fields and calls raid_wake(). Then each part looks at the
 * array, and starts what is due.
 */
#pragma once

#include "bdev/copier.h"
#include "bdev/examine.h"
#include "bdev/lock.h"
#include "bdev/module.h"
#include "module/raid/format.h"
#include "module/raid/signature.h"
#include "reactor/worker.h"

#define RAID_CAUSE_SIZE 400
#define RAID_DISK_TIMEOUT (10 * SECOND) /* For a disk that may be about to appear, or to answer. */
#define RAID_OPTIONS_KEY "setting\tbdev_raid_set_options"
#define RAID_EMPTY_NAME "removed_base_bdev_" /* And the slot's number, as SPDK saves it. */
#define RAID_MAX_DEPTH 16 /* For a walk through saved objects, which may wait for each other in a circle. */
#define RAID_NO_SLOT UINT32_MAX
#define RAID_BIT(slot) (1U << (slot))

struct call;

/* A member on one reactor. */
struct raid_disk_channel {
	_Alignas(CACHE_LINE) struct bdev_channel *channel;
	uint32_t reads;	       /* In flight. */
	uint32_t failed_reads; /* In a row, that another member could serve. */
	uint64_t latency;      /* A moving average, of reads. */
	uint64_t last_read;
};

enum raid_disk_state {
	RAID_DISK_OPENING,
	RAID_DISK_UNREAD, /* Until `read_at`. */
	RAID_DISK_READING,
	RAID_DISK_READY,   /* Its start has been read. It waits for a slot. */
	RAID_DISK_JOINING, /* It gets new writes, and older ones are being drained. */
	RAID_DISK_ACTIVE,
	RAID_DISK_DRAINING, /* It was dropped, and must not come back while an old write may land. */
};

/* Of a disk with the first member of a new mirror, or with zeros. In bytes. */
struct raid_comparison {
	struct uuid source;
	uint64_t offset; /* They are equal up to here. 0 before it has begun. */
	size_t length;	 /* Of the reads that it waits for. */
	bool is_seeking;
	bool is_announced;
	bool differs;
};

/* A bdev that is, or may become, a member. Reactors may use it from its activation until its drain. */
struct raid_disk {
	struct bdev *bdev;
	struct raid_disk_channel *channels;
	atomic_bool is_dropped;
	_Atomic uint64_t exceeded_limit; /* A reactor sets these three. This is a timeout, or 0. */
	atomic_bool fails_reads;
	atomic_bool has_failed_write; /* Or a flush, since it was activated. */

	struct raid *array;
	struct list link;
	struct bdev_claim claim;
	enum raid_disk_state state;
	uint32_t slot;
	bool is_removed;   /* Its bdev is being deleted. */
	bool is_added;	   /* The operator has given it for `slot`, */
	bool is_forced;	   /* and even if it holds a store. */
	bool is_volatile;  /* A RAM disk that this array has not used yet. */
	bool is_forgotten; /* The operator has removed it. It is released once that is saved, */
	bool must_erase;   /* and then loses its superblock. */
	bool is_released;
	bool is_in_save; /* It was active when the save that runs began. */
	uint64_t read_at;
	uint64_t backoff;
	uint64_t active_since;

	/* What its start holds. */
	struct raid_record *record; /* NULL without a valid superblock. */
	struct error record_error;
	const char *foreign; /* What it holds, if not even force overwrites that. */
	struct raid_signature signature;
	bool reads_mirror; /* `io` or `data` is of the mirror's start, to compare with that. */
	bool starts_with_zeros;
	uint32_t start_checksum;
	struct raid_comparison comparison;
	struct raid_comparison with_zeros;
	unsigned int next_copy;

	/* One I/O of metadata at a time. */
	struct raid_disk_io *io;
	uint64_t io_since;
	enum nvme_status io_status;
	void *data;	    /* What was read. Whoever takes it frees it. */
	uint64_t hole_size; /* What a seek has skipped, in bytes. */

	struct reactor_iter iter;
	struct bdev_drain drain;
	struct bdev_control_io erasure;
	int open_result;
};

struct raid_member {
	struct raid_disk *_Atomic disk; /* Reactors read these two. The disk is joining or active. */
	uint64_t first_block;		/* In a concat. */
	char name[BDEV_NAME_SIZE];	/* Where it was last seen. Empty once the operator has removed it. */
	char cause[RAID_CAUSE_SIZE];	/* Why it is not in sync. */
	bool must_search;
	uint64_t late_since; /* If it was dropped only for being slow: when its I/O began. Otherwise 0. */
};

/* A write may start in a region from RAID_REGION_IDLE on. Only reactors make an idle one active. */
enum raid_region_state {
	RAID_REGION_CLEAN,
	RAID_REGION_WANTED,
	RAID_REGION_SAVING,
	RAID_REGION_IDLE,
	RAID_REGION_ACTIVE,
};

/* What a mirror's I/O needs on stable storage. It goes to the control thread, and `reply` brings it back. */
struct raid_request {
	struct message message;
	struct list link;
	struct raid *array;
	struct reactor *reactor;
	void (*reply)(struct message *message);
	uint32_t first_region;
	uint32_t end_region;
	uint32_t failed;	  /* The members that have failed the I/O, */
	uint32_t missed;	  /* and all that lack it. */
	enum nvme_status status;  /* Of their failure, and in a refusal that for the host. */
	uint64_t rewritten_block; /* A write's range, if that has bad blocks. */
	uint32_t rewritten_count;
	uint64_t sequence; /* Of the first save that does for it. */
	bool is_refused;
};

enum raid_save_step {
	RAID_SAVE_IDLE,
	RAID_SAVE_FLUSH,
	RAID_SAVE_FILE,
	RAID_SAVE_MAP,
	RAID_SAVE_RECORD,
};

struct raid_save {
	enum raid_save_step step;
	bool is_wanted;
	bool cleans;	     /* The next save also cleans the idle regions. */
	bool has_new_states; /* The state directory must hear of them, even with a superblock. */
	bool saves_states;   /* The save that runs has such. */
	bool is_incomplete;  /* It lacks a member's loss, so the requests wait for the next save. */
	uint64_t retry_at;
	struct error error;	 /* Of the last save. */
	enum nvme_status status; /* With which a member has failed it, or 0. */
	struct list waiting;
	struct list saving;
	struct raid_record record;
	uint32_t members;

	/* The map as it was last encoded, and the bytes of it that the storage lacks. */
	char *map;
	bool needs_whole_map;
	size_t map_start;
	size_t map_end;
};

/* The array's file in the state directory. A worker has the fields while `is_busy`. */
struct raid_file {
	struct work work;
	char *path;	    /* NULL without a state directory. */
	char *witness_path; /* NULL unless witness.c stands in for that. */
	bool saves_witness;
	bool is_busy;
	bool is_loaded;
	bool has_valid_copies;
	bool is_unwanted;
	int fd;
	unsigned int next_copy;
	struct raid_record *record;
	void *map;
	struct error error;
};

enum raid_process_type {
	RAID_PROCESS_RESYNC,
	RAID_PROCESS_REBUILD,
	RAID_PROCESS_SCRUB,
};

struct raid_process {
	struct bdev_copier *copier; /* NULL if none runs. */
	enum raid_process_type type;
	uint32_t source;
	uint32_t target;
	uint64_t filled; /* The recovery offset of the target when the copier started. */
	uint64_t total_blocks;
	uint64_t earlier_blocks; /* Done before this copier. */
	uint64_t started;
	uint64_t saved_at;
	uint64_t retry_at;
	uint32_t failed_sources;
	uint64_t failed_block;	     /* Where all of these have failed. */
	char cause[RAID_CAUSE_SIZE]; /* Why the last one failed. */
	uint32_t resync_targets;
	uint64_t copied_bytes; /* By those that have ended. */
};

struct raid_scrub {
	const char *state; /* NULL if there has been none. */
	uint32_t targets;
	bool repairs;
	uint64_t different_blocks;
	uint64_t unreadable_blocks;
};

/* What a move has seen of its destination: see move_timeout.c. */
struct raid_move_timeout {
	uint64_t most_blocks; /* That the destination has ever had. */
	uint32_t setbacks;    /* Since then. */
	uint32_t quick_windows;
};

enum raid_state {
	RAID_CONFIGURING,
	RAID_LOADING_MAP,
	RAID_STARTING, /* The first save. */
	RAID_ONLINE,
	RAID_STOPPING, /* Its bdev is deleted, but may still have I/O. */
	RAID_CLOSING,  /* The last save. */
	RAID_CLOSED,
};

/* Waits until nothing more happens to an array without a new cause. */
struct raid_waiter {
	struct list link;
	bool waits_for_members; /* Also for those that may be about to appear. */
	void (*settled)(struct raid_waiter *waiter, struct raid *array);
};

struct raid_options {
	const char *name;
	struct uuid uuid; /* May be zero. */
	enum raid_level level;
	uint32_t member_count;
	uint32_t strip_bytes;
	uint64_t timeout; /* 0 for none. */
	bool has_superblock;
	bool is_restoring; /* The state directory's file is this array's, and not an earlier one's. */
	bool is_repeated;  /* Restored, or from a configuration file. */
	bool is_forced;	   /* A new array may overwrite data. */
	bool is_move;	   /* It saves nothing, and is not listed. */
};

struct raid {
	/* Reactors read these. The record's geometry does not change while there is a bdev. */
	_Atomic uint32_t read_members;
	_Atomic uint32_t write_members;
	_Atomic uint32_t recorded_members; /* A write that one of these lacks waits for a save. */
	_Atomic uint64_t timeout;	   /* That of the options, or less during a move. */
	atomic_bool bounces;
	atomic_bool is_resyncing;
	atomic_bool owns_member_lock; /* At the end of a move. */
	atomic_bool is_cut_off;	      /* Likewise, if hosts may go on with neither side. */
	_Atomic uint8_t *regions;     /* enum raid_region_state */
	atomic_bool *unsynced;	      /* For each region: the members that are in sync may differ there. */
	_Atomic uint64_t *missed;     /* A bit for each chunk that a member lacks. */
	_Atomic uint32_t bad_entries; /* No later one of `bad_blocks` is in use. */
	struct raid_member *members;
	struct raid_options options;
	struct raid_record record;
	_Atomic uint64_t bad_blocks[RAID_MAX_BAD_BLOCKS];

	/* Reactors write these. */
	_Alignas(CACHE_LINE) atomic_bool missed_changed;
	atomic_bool reports_hang;
	struct message hang_report;
	_Atomic uint64_t rewritten_reads;

	struct list link;
	char name[BDEV_NAME_SIZE];
	char owner[BDEV_NAME_SIZE + 16];
	enum raid_state state;
	struct bdev *bdev;
	struct list disks;
	unsigned int leaving_disks;
	struct task wake;
	struct timer timer;
	struct list waiters;

	bool has_record; /* It has been assembled. */
	bool is_fresh;	 /* Its members held no array when it was assembled. */
	bool is_found;	 /* By its superblocks, in this run. */
	bool was_online;
	bool is_cancelled; /* Its creation waits for no further comparison. */
	uint64_t disk_deadline;
	struct raid_disk *chosen; /* The operator's, to start from. */
	struct raid_disk *map_source;
	struct error refusal;		/* The last, of a disk or of the assembly. */
	char cause[ERROR_MESSAGE_SIZE]; /* Why it is not online. */

	uint32_t pinned_members;   /* A move cannot go on without these. */
	uint32_t failed_members;   /* For a move: those that have stayed after a write or a flush failed, */
	uint32_t late_members;	   /* and after a timeout. */
	bool is_switching;	   /* It is not settled which side of the move is the disk, */
	struct list held_requests; /* so the I/O that has failed waits here. */
	uint64_t dropped_members;
	struct raid_disk *joining;
	struct bdev_drain join_drain;
	bool is_join_draining;

	struct bdev_drain clean_drain;
	bool is_clean_draining;
	uint64_t clean_at; /* 0 unless the regions have been made idle. */

	struct raid_save save;
	struct raid_file file;
	struct raid_process process;
	struct raid_scrub scrub;

	void (*changed)(struct raid *array); /* For a move: after each look at the array. */
	void *user;
	uint64_t bandwidth; /* Its own, or 0. */
	struct raid_move_timeout move_timeout;
	bool holds_process;

	bool is_deleting;
	bool is_forgotten; /* Deleted by the operator, and not by a shutdown. */
	bool clears_superblocks;
	bool has_cleared;
	done_fn *deleted;
	void *context;
};

#define raid_for_each_disk(disk, array) list_for_each(struct raid_disk, disk, &(array)->disks, link)
#define raid_for_each_slot(slot, array) for (uint32_t slot = 0; slot < (array)->options.member_count; slot++)
#define raid_for_each(array) list_for_each(struct raid, array, raid_all(), link)

static inline bool raid_is_mirror(const struct raid *array)
{
	return array->options.level == RAID_LEVEL_1;
}

static inline bool raid_is_member(const struct raid_disk *disk)
{
	return disk->state == RAID_DISK_JOINING || disk->state == RAID_DISK_ACTIVE;
}

static inline bool raid_is_in_ram(const struct bdev *bdev)
{
	return bdev->is_in_memory || bdev->ram_disk_number;
}

/* array.c */
const struct list *raid_all(void);
struct raid *raid_find(const char *name);
struct raid *raid_new(const struct raid_options *options, struct error *error);
void raid_wake(struct raid *array);
void raid_wake_at(struct raid *array, uint64_t time);
void raid_wait(struct raid *array, struct raid_waiter *waiter);
bool raid_is_any_starting(void);
void raid_go_offline(struct raid *array, const char *cause);
void raid_delete(struct raid *array, done_fn *deleted, void *context);
void raid_delete_all(void);

/* device.c */
extern const struct bdev_module raid_mirror_module;
extern const struct bdev_module raid_stripe_module;
int raid_register(struct raid *array, struct error *error);
void raid_suspend_users(const struct bdev *bdev, const char *cause);

/* disk.c. A disk that is not claimed is the source of a move. */
int raid_check_disk(const struct raid *array, const struct bdev *bdev, struct error *error);
struct raid_disk *raid_attach(struct raid *array, struct bdev *bdev, bool claims, struct error *error);
struct raid_disk *raid_disk_of(const struct bdev *bdev);
void raid_advance_disks(struct raid *array);
void raid_drain_disk(struct raid_disk *disk);
void raid_release_disk(struct raid_disk *disk);
void raid_refuse_disk(struct raid_disk *disk, int code, const char *format, ...) PRINTF_LIKE(3);
void raid_refuse_foreign(struct raid_disk *disk);
/* In bytes. A write takes a copy of `data`, or writes zeros, and is durable. The end wakes the array. */
void raid_disk_io(struct raid_disk *disk, enum bdev_io_type type, uint64_t offset, const void *data,
		  size_t length);
/* Likewise, but it reads RAID_MAP_OFFSET bytes from the array's own bdev. */
void raid_read_mirror_start(struct raid_disk *disk);
/* After that has failed. A disk that the operator has added is refused, and another is tried again later. */
void raid_note_unread_mirror(struct raid_disk *disk);

/* overwrite.c, for a disk that is about to join. After false it has been refused, or has I/O to wait for. */
bool raid_may_overwrite(struct raid_disk *disk, bool is_former);

/* assemble.c */
void raid_advance_assembly(struct raid *array);
bool raid_expects_members(const struct raid *array);

/* compare.c. Neither disk may have I/O. Returns 0 if they are equal, or -EINPROGRESS to be called again. */
int raid_compare(struct raid_disk *disk, struct raid_disk *source, struct error *error);
/* Likewise, but returns 1 if `disk` has more than zeros within the size of `other`, and 0 if not. */
int raid_find_data(struct raid_disk *disk, const struct raid_disk *other, struct error *error);

/* layout.c. `disks` has one for each slot, or NULL. raid_check_overwrites() may return -EINPROGRESS too. */
int raid_lay_out(struct raid *array, struct raid_disk *const *disks, uint32_t source, struct error *error);
uint32_t raid_choose_source(const struct raid *array, struct raid_disk *const *disks,
			    const struct raid_record *witness);
int raid_check_overwrites(const struct raid *array, struct raid_disk *const *disks, uint32_t source,
			  const struct raid_record *witness, struct error *error);
int raid_check_fit(const struct raid_record *record, uint32_t slot, const struct bdev *bdev,
		   struct error *error);

/* members.c */
uint32_t raid_members_in(const struct raid *array, enum raid_member_state state);
uint32_t raid_slot_named(const struct raid *array, const char *name);
bool raid_excludes(const struct raid_record *record, const struct raid_record *other);
void raid_activate(struct raid_disk *disk, uint32_t slot);
void raid_publish_members(struct raid *array);
bool raid_can_drop(const struct raid *array, uint32_t slot);
bool raid_drop(struct raid *array, uint32_t slot, const char *format, ...) PRINTF_LIKE(3);
void raid_drop_late(struct raid *array, uint32_t slot, uint64_t waited);
void raid_release_named(struct raid *array, const char *name);
void raid_remove_member(struct raid *array, uint32_t slot);
void raid_advance_members(struct raid *array);
void raid_note_hang(struct message *message);

/* move_timeout.c, for moves */
void raid_move_timeout_start(struct raid *array);
void raid_move_timeout_note_late(struct raid *array);
void raid_move_timeout_note_window(struct raid *array, uint64_t blocks_done, uint64_t time);

/* search.c */
bool raid_is_untried(const char *bdev_name, unsigned int depth);
void raid_search(struct raid *array);
void raid_watch_bdevs(void);
bool raid_reopen(struct raid_disk *disk);
bool raid_is_from_examination(const struct call *call);
void raid_examine(const struct bdev_examiner *examiner, struct bdev *bdev);

/* maps.c. The first is for reactors too. */
void raid_mark_missed(struct raid *array, uint64_t block, uint64_t block_count);
int raid_maps_init(struct raid *array, const void *saved_map);
void raid_maps_free(struct raid *array);
void raid_miss_regions(struct raid *array, bool all_dirty);
void raid_forget_missed(struct raid *array);
void raid_mark_synced(struct raid *array, uint64_t end);
uint64_t raid_next_missed(const struct raid *array, uint64_t *block, uint64_t end);
uint64_t raid_next_unsynced(const struct raid *array, uint64_t *block);
uint32_t raid_count_dirty(const struct raid *array);
void raid_make_idle(struct raid *array);
bool raid_clean_idle(struct raid *array);
void raid_encode_missed(struct raid *array);
void raid_advance_cleaning(struct raid *array);

/* save.c */
void raid_save_states(struct raid *array);
void raid_take_request(struct message *message);
void raid_take_held_requests(struct raid *array);
void raid_advance_save(struct raid *array);

static inline bool raid_is_saved(const struct raid *array)
{
	return array->save.step == RAID_SAVE_IDLE && !array->save.is_wanted && !array->save.cleans;
}

/* file.c. A load, a save and a close wake the array at their end. */
int raid_file_init(struct raid *array);
bool raid_is_being_taken_over(const struct raid *array);
void raid_prepare_upgrade(bool is_last, done_fn *done, void *context);
void raid_file_load(struct raid *array);
void raid_file_save(struct raid *array);
void raid_file_close(struct raid *array, bool removes);

/* witness.c. The second returns a descriptor or a negative errno. */
int raid_witness_init(struct raid *array, const char *file_name);
int raid_witness_open(const struct raid *array);
void raid_witness_save(const struct raid *array, const void *copy, size_t length);
void raid_witness_remove(const struct raid *array);

/* bad_blocks.c. The first two are for reactors, and the second is a copier's `give_up_block`. */
bool raid_find_bad_block(const struct raid *array, uint64_t block, uint64_t block_count);
bool raid_add_bad_block(void *context, uint64_t block);
void raid_note_rewrite(struct raid *array, const struct raid_request *request);
void raid_end_rewrite(struct raid *array, const struct raid_request *request);
void raid_load_bad_blocks(struct raid *array);
uint32_t raid_list_bad_blocks(const struct raid *array, uint64_t blocks[RAID_MAX_BAD_BLOCKS]);

/* process.c */
void raid_advance_process(struct raid *array);
void raid_end_process_on(struct raid *array, const struct raid_disk *disk);
int raid_start_scrub(struct raid *array, bool repairs, struct error *error);
void raid_stop_scrub(struct raid *array, const char *state);

/* mirror.c and stripe.c, for reactors */
struct raid_channel {
	struct raid *array;
	unsigned int index; /* The reactor's. */
	struct reactor *reactor;
	struct list free;
	unsigned int free_count;
	struct list active;
	struct timer watchdog;
	struct list starved; /* I/Os that found no memory. */
	struct timer retry;
};

void raid_mirror_submit(void *state, struct bdev_io *parent);
void raid_mirror_reconfigure(void *state);
void raid_mirror_close_channel(void *state);
void raid_stripe_submit(void *state, struct bdev_io *io);
void raid_stripe_close_channel(void *state);
void raid_retry_later(struct raid_channel *channel, struct bdev_io *io);

/* describe.c */
const char *raid_level_name(enum raid_level level);
const char *raid_state_name(const struct raid *array);
json_t *raid_describe(const struct raid *array);
json_t *raid_describe_bdev(const struct bdev *bdev);
json_t *raid_describe_progress(const struct raid *array);
uint64_t raid_copied_bytes(const struct raid *array);
void raid_print_metrics(FILE *stream);
