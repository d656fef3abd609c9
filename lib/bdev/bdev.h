/* The block layer as its users see it: the registry, claims, channels and I/O. */
#pragma once

#include "bdev/qos.h"
#include "nvme/status.h"
#include "reactor/reactor.h"
#include "util/iov.h"
#include "util/trace.h"
#include "util/uuid.h"

#define BDEV_NAME_SIZE 256

/* <heddle/module.h> has these two as opaque types, so built-in and loaded modules fill in the same table. */
#define bdev_io heddle_bdev_io
#define bdev_channel heddle_bdev_channel

enum bdev_io_type {
	BDEV_IO_READ,
	BDEV_IO_WRITE,
	BDEV_IO_FLUSH, /* Covers every write that has completed, on any channel. It has no range. */
	BDEV_IO_WRITE_ZEROES,
	BDEV_IO_UNMAP,
	BDEV_IO_COPY,
	BDEV_IO_COMPARE_AND_WRITE,
	BDEV_IO_COMPARE,
	/* These find the range's first block that is, or is not, allocated. A hole reads as zeros. */
	BDEV_IO_SEEK_DATA,
	BDEV_IO_SEEK_HOLE,
	BDEV_IO_TYPES,
};

#define BDEV_IO_BIT(type) (1U << (type))
#define BDEV_ALL_TYPES (BDEV_IO_BIT(BDEV_IO_TYPES) - 1)
#define BDEV_SEEK_TYPES (BDEV_IO_BIT(BDEV_IO_SEEK_DATA) | BDEV_IO_BIT(BDEV_IO_SEEK_HOLE))
#define BDEV_WRITING_TYPES                                                                             \
	(BDEV_IO_BIT(BDEV_IO_WRITE) | BDEV_IO_BIT(BDEV_IO_WRITE_ZEROES) | BDEV_IO_BIT(BDEV_IO_UNMAP) | \
	 BDEV_IO_BIT(BDEV_IO_COPY) | BDEV_IO_BIT(BDEV_IO_COMPARE_AND_WRITE))

enum bdev_io_flag {
	BDEV_IO_FUA = 1 << 0,		 /* The blocks are on stable storage when it completes. */
	BDEV_IO_MAY_DEALLOCATE = 1 << 1, /* For write zeroes. */
};

/* Embedded by the caller. It sets the members up to `done`, which are unchanged when `done` runs. */
struct bdev_io {
	uint8_t type; /* enum bdev_io_type */
	uint8_t flags;
	uint16_t iov_count;
	uint32_t block_count;
	uint64_t block;
	const struct iovec *iov; /* Exactly block_count blocks, to read, write or compare. */
	union {
		uint64_t source_block;		 /* Copy. The two ranges must not overlap. */
		const struct iovec *compare_iov; /* Compare and write: what must be there. */
	};
	void (*done)(struct bdev_io *io);

	/* The results. */
	enum nvme_status status;
	union {
		uint32_t skipped_blocks; /* A seek: the blocks before the one found; all if there is none. */
		bool compare_succeeded;	 /* A compare and write that failed in its write. */
	};

	/* The block layer's. */
	uint16_t state;
	uint8_t completion_flags;
	uint8_t children;
	struct bdev_channel *channel;
	uint64_t started;
	struct list in_flight;

	/* Whoever holds the I/O at the moment, core or module, may use these. */
	union {
		struct {
			struct list link;
			union {
				uint64_t number;
				void *pointer;
			} scratch;
		};
		struct message message; /* To bring it back from another thread. */
		struct qos_ticket ticket;
	};

	/* The block layer's, for an I/O that may have to wait for those that overlap it. */
	struct {
		struct list link;
		uint32_t earlier_ios; /* Those that it still waits for. */
		bool has_waiters;
	} overlap;
};

/* In blocks; 0 where the device has no preference. */
struct bdev_hints {
	uint32_t preferred_write_granularity;
	uint32_t preferred_write_alignment;
	uint32_t optimal_write_size;
	uint32_t preferred_unmap_granularity;
	uint32_t preferred_unmap_alignment;
};

/*
 * The block layer splits an I/O that goes beyond these, so users need not mind them. 0 is no limit. Compare
 * and write cannot be split, and is refused. A seek has no limit.
 */
struct bdev_limits {
	uint32_t max_blocks[BDEV_IO_TYPES];
	uint32_t boundary; /* In blocks: no read or write crosses a multiple of it. */
	uint16_t max_segments;
};

/* An I/O passes the rate limits in this order. */
enum bdev_qos_scope {
	BDEV_QOS_OWN,
	BDEV_QOS_GROUP,
	BDEV_QOS_SCOPES,
};

/* Any thread that has a claim behind it may read the members up to `limits`. Only block_count and read_only
 * ever change.
 */
struct bdev {
	char name[BDEV_NAME_SIZE];
	const struct bdev_module *module;
	void *user; /* What the module's operations get. */
	struct uuid uuid;
	bool uuid_is_random;	  /* Random, or derived from one that is: the next start may bring another. */
	bool is_recreated_empty;  /* As a RAM disk after a restart: hosts may know its UUID, but its data is
				     gone. */
	uint32_t ram_disk_number; /* With that: it tells the RAM disks of one process apart. */
	/* 0, or what tells its data from earlier data under the same names: it lies on a RAM disk, or on
	 * storage with a renewed UUID. */
	uint64_t generation;
	uint8_t nguid[16]; /* These two are zero unless the device has its own. */
	uint8_t eui64[8];
	uint32_t block_size;
	uint32_t physical_block_size;
	_Atomic uint64_t block_count;
	int numa_node;	   /* -1 for none in particular. */
	uint32_t io_types; /* BDEV_IO_BIT() of what the module does itself. */
	atomic_bool read_only;
	/*
	 * A completed write is volatile until a flush. The module sets it if that is true of its device. The
	 * registration turns it into write_through, unless the operator has allowed the cache, here or in a
	 * base.
	 */
	bool write_cache;
	bool allows_write_cache;
	bool write_through;	/* The block layer gives every write an FUA. */
	bool serialize_overlap; /* The module may tear a block, so the block layer keeps overlapping I/O
				   apart. */
	bool native_fua;	/* Otherwise the block layer follows an FUA with a flush. */
	bool unmapped_reads_zeros;
	bool is_in_memory; /* It never hangs, and loses its data when it is deleted. */

	bool reads_only_zeros; /* So a read may name bdev_zeros as its buffer. */
	bool shared;	/* Other machines write it too, so what one target keeps in memory does not hold. */
	bool is_remote; /* It lies on a shared bdev, where the writes of a killed process may still land. */
	bool has_remote_cache; /* A bdev below it has: see bdev_has_remote_cache(). */
	unsigned int layers;   /* How many bdevs lie below it, by the longest way. */
	struct bdev_hints hints;
	struct bdev_limits limits;

	/* The control thread's. */
	struct bdev_claim *claim;   /* NULL if there is none. */
	char *alias;		    /* A second name, or NULL. */
	struct bdev *indirect_base; /* NULL, or what it lies on through another claimant, such as a store. */
	bool is_blank;	    /* It began without data, as a RAM disk does, and has had no user since. */
	bool must_examine;  /* The operator has asked for it. */
	bool skips_examine; /* Only hosts have written it. */
	/* A host may have written it, so a format counts only if it records `storage_id`, or with
	 * must_examine. */
	bool may_hold_host_data;
	struct uuid storage_id; /* See origin.h. Zero if the storage has no identity. */

	/* The block layer's. An I/O of up to fast_path_max_blocks goes straight to the module. */
	_Atomic uint32_t fast_path_max_blocks[BDEV_IO_TYPES];
	struct bdev_core *core;

	/* A reactor may use a limit that it finds here until the end of its pass. NULL is none. */
	atomic_bool is_throttled;
	struct qos_limit *_Atomic qos_limits[BDEV_QOS_SCOPES];
};

extern const char bdev_zeros[128 * KIB];

static inline bool bdev_is_native(const struct bdev *bdev, enum bdev_io_type type)
{
	return bdev->io_types & BDEV_IO_BIT(type);
}

/* The block layer emulates what the module lacks. But its locks mean nothing to the other writers of a shared
 * bdev.
 */
static inline bool bdev_supports(const struct bdev *bdev, enum bdev_io_type type)
{
	return bdev_is_native(bdev, type) ||
	       (type != BDEV_IO_UNMAP && !(type == BDEV_IO_COMPARE_AND_WRITE && bdev->shared));
}

/* Whether another machine may lose writes that are not flushed, while this one goes on. */
static inline bool bdev_has_remote_cache(const struct bdev *bdev)
{
	return bdev->write_cache && (bdev->shared || bdev->has_remote_cache);
}

static inline bool bdev_has_blocks(const struct bdev *bdev, uint64_t first, uint64_t count)
{
	uint64_t end;

	return !__builtin_add_overflow(first, count, &end) &&
	       end <= atomic_load_explicit(&bdev->block_count, memory_order_relaxed);
}

/* The registry: on the control thread. A bdev that is being deleted is not in it. */

/* By name, alias, or UUID as text. NULL if there is none. */
struct bdev *bdev_find(const char *name);

/* The same, with -ENODEV and a message. */
int bdev_lookup(const char *name, struct bdev **bdev, struct error *error);

/* In the order of creation, so a base comes before what is stacked on it. */
struct bdev *bdev_first(void);
struct bdev *bdev_next(const struct bdev *bdev);

/*
 * Tells of each bdev that enters or leaves the registry. Either function may be NULL. They run inside the
 * creation or deletion, so they must defer any work that creates, claims or deletes a bdev.
 */
struct bdev_notifier {
	void (*added)(struct bdev *bdev);
	void (*removed)(struct bdev *bdev);
	void (*resized)(struct bdev *bdev);
	struct list link;
};

/* It stays registered for the life of the process. Registering it again does nothing. */
void bdev_register_notifier(struct bdev_notifier *notifier);

/* "malloc", and SPDK's "Malloc disk". */
const char *bdev_module_name(const struct bdev *bdev);
const char *bdev_product_name(const struct bdev *bdev);

/* Gives the blocks that take space, and returns whether it is thin. Otherwise they are all of its blocks. */
bool bdev_count_allocated(const struct bdev *bdev, uint64_t *blocks);

/*
 * Takes it out of the registry at once, and tells its claimant. `done`, which may be NULL, comes once the
 * claim is released and the device is closed; never inside this call.
 */
void bdev_delete(struct bdev *bdev, done_fn *done, void *context);

/* A reference keeps a deleted bdev open, and its I/O working. Take it under a claim, or while registered. */
void bdev_get(struct bdev *bdev);
void bdev_put(struct bdev *bdev);

/* How an asynchronous creation ends: with the bdev, or with an error that is valid during the call. */
typedef void bdev_created_fn(void *context, struct bdev *bdev, const struct error *error);

/*
 * The two steps of shutdown. After the first, no I/O is held back on purpose (rate limits, delays, injected
 * hangs), so that users can drain. The second deletes every bdev, and waits for those in the making too.
 */
void bdev_expedite_all(void);
void bdev_delete_all(done_fn *done, void *context);

/* Claims: on the control thread. A bdev has at most one, so that it is not written by two users. */

enum bdev_event {
	BDEV_EVENT_REMOVED, /* The owner drains, closes its channels and releases; I/O works until then. */
	BDEV_EVENT_RESIZED,
};

/* Embedded by its owner, who sets all but `bdev`. */
struct bdev_claim {
	const char *owner; /* For messages, such as "subsystem nqn.2016-06.io.spdk:cnode1". Not copied. */
	void (*event)(struct bdev_claim *claim, enum bdev_event event);
	/* NULL, or for an owner that is no bdev: the bdevs that go with this one. As bdev_next_stacked(). */
	struct bdev *(*next_stacked)(const struct bdev_claim *claim, const struct bdev *previous);
	struct bdev *bdev;
};

/* Both fail with -EBUSY, naming the owner, if it is claimed. */
int bdev_check_unclaimed(const struct bdev *bdev, struct error *error);
int bdev_claim(struct bdev *bdev, struct bdev_claim *claim, struct error *error);

/* Once the owner's channels are closed. It may be called inside `event`. */
void bdev_release(struct bdev_claim *claim);

/* Channels and I/O: on one pinned reactor, under a claim or a reference. Nothing here blocks. */

/* A bdev has one for each reactor that ever opened it. */
struct bdev_channel {
	struct bdev *bdev;
	struct reactor *reactor;
	void *state;			/* The module's. */
	bool expedited;			/* The bdev is on its way out: hold nothing back. */
	struct bdev_accounts *accounts; /* For the buffers of a front end's commands. */

	/* The block layer's. */
	uint32_t locks; /* A bit for each lock that is in force here. */
	void (*submit)(void *state, struct bdev_io *io);
	struct list in_flight; /* From bdev_submit() to `done`, oldest first. */
	struct list completed;
	struct task completion_task;
	struct timer watchdog; /* The slow path starts it. */
	struct bdev_channel_core *core;
};

/* Returns 0 or a negative errno. A reactor's opens of one bdev share a channel. */
int bdev_channel_open(struct bdev *bdev, struct reactor *reactor, struct bdev_channel **opened);

/* When the caller has no I/O left on it. It may be called inside the last `done`. */
void bdev_channel_close(struct bdev_channel *channel);

/* For bdev_submit(): an I/O that is traced, or may not go straight to the module. */
int bdev_submit_slow(struct bdev_channel *channel, struct bdev_io *io);
int bdev_submit_past_limits_slow(struct bdev_channel *channel, struct bdev_io *io);

static inline void bdev_io_begin(struct bdev_channel *channel, struct bdev_io *io)
{
	debug_assert(on_reactor(channel->reactor));
	io->state = 0;
	io->completion_flags = 0;
	io->children = 0; /* The three are one store. */
	io->channel = channel;
	io->started = channel->reactor->now;
	list_append(&channel->in_flight, &io->in_flight);
}

static inline void bdev_io_pass_to_module(struct bdev_channel *channel, struct bdev_io *io)
{
	io->scratch.pointer = NULL;
	channel->submit(channel->state, io);
}

static inline bool bdev_try_fast_path(struct bdev_channel *channel, struct bdev_io *io)
{
	const struct bdev *bdev = channel->bdev;
	uint32_t max_blocks =
		atomic_load_explicit(&bdev->fast_path_max_blocks[io->type], memory_order_relaxed);

	/* A count of 0 wraps around, and so misses the fast path too. */
	if (unlikely(io->block_count - 1 >= max_blocks ||
		     !bdev_has_blocks(bdev, io->block, io->block_count) || channel->locks ||
		     !timer_is_running(&channel->watchdog)) ||
	    trace_is_on(TRACE_BDEV))
		return false;
	bdev_io_begin(channel, io);
	bdev_io_pass_to_module(channel, io);
	return true;
}

/*
 * After 0, `done` runs exactly once, on this reactor and never inside this call; until then the I/O, its
 * vectors and its buffers are the bdev's. What finds no resources is queued. Fails with -ERANGE beyond the
 * last block, -EROFS, -EOPNOTSUPP, or -EINVAL for no blocks or an overlapping copy.
 */
static inline int bdev_submit(struct bdev_channel *channel, struct bdev_io *io)
{
	return likely(bdev_try_fast_path(channel, io)) ? 0 : bdev_submit_slow(channel, io);
}

/* The same for a front end that has taken the I/O through the bdev's `qos_limits`, before it had buffers. */
static inline int bdev_submit_past_limits(struct bdev_channel *channel, struct bdev_io *io)
{
	return likely(bdev_try_fast_path(channel, io)) ? 0 : bdev_submit_past_limits_slow(channel, io);
}

/* Inside its `done`: submits the I/O again, as the next step of one operation. A drain waits for all steps.
 */
int bdev_resubmit(struct bdev_io *io);

/* I/O from the control thread, for metadata. The caller fills in `io` as usual, but for its `done`. */
struct bdev_control_io {
	struct bdev_io io;
	void (*done)(struct bdev_control_io *control_io);
	struct bdev *bdev;
	struct message message;
};

/* A reactor does the I/O, under a reference. `done` follows on the control thread, with any error in
 * `status`. */
void bdev_submit_from_control(struct bdev *bdev, struct bdev_control_io *control_io,
			      void (*done)(struct bdev_control_io *control_io));

/* For the result of bdev_submit(), or of a system call that did an I/O of this type. */
enum nvme_status bdev_status_from_errno(int code, enum bdev_io_type type);
