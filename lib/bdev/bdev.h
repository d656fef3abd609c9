/* Block devices as their users see them: the registry, claims, channels and I/O. */
#pragma once

#include "nvme/status.h"
#include "reactor/reactor.h"
#include "util/iov.h"
#include "util/trace.h"
#include "util/uuid.h"

#define BDEV_NAME_SIZE 256

enum bdev_io_type {
	BDEV_IO_READ,
	BDEV_IO_WRITE,
	BDEV_IO_FLUSH, /* Covers every write that has completed, on any channel. It has no range. */
	BDEV_IO_WRITE_ZEROES,
	/* The rest only where bdev_supports() says so. */
	BDEV_IO_UNMAP,
	BDEV_IO_COPY,
	BDEV_IO_COMPARE_AND_WRITE,
	BDEV_IO_TYPES,
};

#define BDEV_IO_BIT(type) (1U << (type))

enum bdev_io_flag {
	BDEV_IO_FUA = 1 << 0,		 /* The blocks are on stable storage when it completes. */
	BDEV_IO_MAY_DEALLOCATE = 1 << 1, /* For write zeroes. */
};

/* Embedded by the caller. Only the first group needs setting, and is as it was when `done` runs. */
struct bdev_io {
	uint8_t type; /* enum bdev_io_type */
	uint8_t flags;
	uint16_t iov_count;
	uint32_t block_count;
	uint64_t block;
	const struct iovec *iov; /* Exactly block_count blocks, for read, write, and compare and write. */
	union {
		uint64_t source_block;		 /* Copy. The two ranges must not overlap. */
		const struct iovec *compare_iov; /* Compare and write: what must be there. */
	};
	void (*done)(struct bdev_io *io);

	enum nvme_status status; /* The result. */

	/* The core's. */
	uint8_t route;
	uint8_t children;
	struct bdev_channel *channel;
	uint64_t started;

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
	};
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
 * The core splits an I/O that goes beyond these, so users need not mind them. 0 is no limit. Only compare and
 * write cannot be split, and is refused.
 */
struct bdev_limits {
	uint32_t max_blocks[BDEV_IO_TYPES];
	uint32_t boundary; /* In blocks: no read or write crosses a multiple of it. */
	uint16_t max_segments;
};

/* Any thread that has a claim behind it may read the first group. Only block_count ever changes. */
struct bdev {
	char name[BDEV_NAME_SIZE];
	const struct bdev_module *module;
	struct uuid uuid;
	bool uuid_is_random; /* Random, or derived from one that is: the next start may bring another. */
	uint8_t nguid[16];   /* These two are zero unless the device has its own. */
	uint8_t eui64[8];
	uint32_t block_size;
	uint32_t physical_block_size;
	_Atomic uint64_t block_count;
	int numa_node;	   /* -1 for none in particular. */
	uint32_t io_types; /* BDEV_IO_BIT() of what the module does itself. */
	bool read_only;
	bool write_cache; /* A completed write is volatile until a flush. */
	bool native_fua;  /* Otherwise the core follows an FUA with a flush. */
	bool unmapped_reads_zeros;
	bool reads_only_zeros; /* So a read may name bdev_zeros as its buffer. */
	char *memory; /* All of its blocks, if they are plain memory. A read may name its own as its buffer.
		       */
	bool shared;  /* Other machines write it too, so what one target keeps in memory does not hold. */
	unsigned int layers; /* How many bdevs lie below it, by the longest way. */
	struct bdev_hints hints;
	struct bdev_limits limits;

	/* The control thread's. */
	struct bdev_claim *claim; /* NULL if there is none. */

	/* The core's. An I/O of up to direct_blocks goes straight to the module. */
	_Atomic uint32_t direct_blocks[BDEV_IO_TYPES];
	struct bdev_core *core;
};

extern const char bdev_zeros[128 * KIB];

static inline bool bdev_supports(const struct bdev *bdev, enum bdev_io_type type)
{
	return type <= BDEV_IO_WRITE_ZEROES || (bdev->io_types & BDEV_IO_BIT(type));
}

static inline bool bdev_has_blocks(const struct bdev *bdev, uint64_t first, uint64_t count)
{
	uint64_t end;

	return !__builtin_add_overflow(first, count, &end) &&
	       end <= atomic_load_explicit(&bdev->block_count, memory_order_relaxed);
}

/* The registry: on the control thread. A bdev that is being deleted is not in it. */

/* By name, or by UUID as text. NULL if there is none. */
struct bdev *bdev_find(const char *name);

/* The same, with -ENODEV and a message. */
int bdev_lookup(const char *name, struct bdev **bdev, struct error *error);

/* In the order of creation, so a base comes before what is stacked on it. */
struct bdev *bdev_first(void);
struct bdev *bdev_next(const struct bdev *bdev);

/* The bdevs that are stacked directly on `base`. `previous` is NULL for the first. */
struct bdev *bdev_next_stacked(const struct bdev *base, const struct bdev *previous);

/*
 * Tells of each bdev that enters or leaves the registry. Either function may be NULL. They run inside the
 * creation or deletion, so they must defer any work that creates, claims or deletes a bdev.
 */
struct bdev_notifier {
	void (*added)(struct bdev *bdev);
	void (*removed)(struct bdev *bdev);
	struct list link;
};

/* It stays registered for the life of the process. Registering it again does nothing. */
void bdev_register_notifier(struct bdev_notifier *notifier);

/* "malloc", and SPDK's "Malloc disk". */
const char *bdev_module_name(const struct bdev *bdev);
const char *bdev_product_name(const struct bdev *bdev);

/*
 * Takes it out of the registry at once, and tells its claimant. `done`, which may be NULL, comes once the
 * claim is released and the device is closed; never inside this call.
 */
void bdev_delete(struct bdev *bdev, done_fn *done, void *context);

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
	/* The bdevs that the owner has stacked on it, deleted or not. NULL for an owner that stacks none. */
	struct bdev *(*next_stacked)(struct bdev_claim *claim, const struct bdev *previous);
	struct bdev *bdev;
};

/* -EBUSY, naming the owner, if it is claimed. */
int bdev_claim(struct bdev *bdev, struct bdev_claim *claim, struct error *error);

/* Once the owner's channels are closed. It may be called inside `event`. */
void bdev_release(struct bdev_claim *claim);

/* Channels and I/O: on one pinned reactor, under a claim. Nothing here blocks. */

/* The start of a module's own channel struct. A bdev has one for each reactor that ever opened it. */
struct bdev_channel {
	struct bdev *bdev;
	struct reactor *reactor;
	bool expedited; /* The bdev is on its way out: hold nothing back. */

	/* The core's. */
	void (*submit)(struct bdev_channel *channel, struct bdev_io *io);
	struct list completed;
	struct task deliver;
	struct bdev_channel_core *core;
};

/* Returns 0 or a negative errno. A reactor's opens of one bdev share a channel. */
int bdev_channel_open(struct bdev *bdev, struct reactor *reactor, struct bdev_channel **opened);

/* When the caller has no I/O left on it. It may be called inside the last `done`. */
void bdev_channel_close(struct bdev_channel *channel);

/* For bdev_submit(): an I/O that is traced, or may not go straight to the module. */
int bdev_submit_slow(struct bdev_channel *channel, struct bdev_io *io);

/*
 * After 0, `done` runs exactly once, on this reactor and never inside this call; until then the I/O, its
 * vectors and its buffers are the bdev's. What finds no resources is queued. Fails with -ERANGE beyond the
 * last block, -EROFS, -EOPNOTSUPP, or -EINVAL for no blocks or an overlapping copy.
 */
static inline int bdev_submit(struct bdev_channel *channel, struct bdev_io *io)
{
	const struct bdev *bdev = channel->bdev;
	uint32_t direct = atomic_load_explicit(&bdev->direct_blocks[io->type], memory_order_relaxed);

	io->route = 0;
	io->channel = channel;
	io->started = channel->reactor->now;
	/* A count of 0 wraps around, and so is not direct either. */
	if (unlikely(io->block_count - 1 >= direct || !bdev_has_blocks(bdev, io->block, io->block_count)) ||
	    trace_is_on(TRACE_BDEV))
		return bdev_submit_slow(channel, io);
	channel->submit(channel, io);
	return 0;
}

/* For the result of bdev_submit(), or of a system call that did an I/O of this type. */
enum nvme_status bdev_status_from_errno(int code, enum bdev_io_type type);
