/*
 * What the files behind the aio and uring modules share. A disk has workers of its own, and its descriptors
 * are valid only there. A reactor itself submits only to block devices, and reads tmpfs: no file system
 * honours RWF_NOWAIT all the way down. Linux AIO waits out a freeze in spite of it, FUSE waits for room among
 * its requests, and ext4 and XFS wait for their metadata, for room in their disk's queue, and for the sync of
 * RWF_DSYNC.
 */
#pragma once

#include <limits.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "bdev/offload.h"
#include "module/file/file.h"
#include "util/hash.h"

/* Reads and writes that one reactor has in the kernel, per engine, and how many it hands over per call. */
#define FILE_RING_DEPTH 512U
#define FILE_RING_BATCH 64U

/* The disk sees nothing of a call before its end. So a worker first submits this many of a large batch. */
#define FILE_FIRST_SUBMISSION 8U

/* An open file or block device. */
struct open_file {
	int fd;
	int sync_fd; /* The same as `fd` unless writes to a file take RWF_DSYNC. */
	bool is_device;
	uint32_t file_system; /* A file's f_type; 0 for a device, or if it is unknown. */
	bool is_local;	      /* On ext4, XFS, Btrfs or tmpfs. */
	bool direct;
	bool queues_io; /* A submission usually returns before its I/O has ended. */
	bool is_cached; /* It is local, and its I/O is a copy from or to the page cache. */
	bool can_deallocate;
	bool may_tear;		   /* Its blocks are larger than what the storage writes whole. */
	bool has_name;		   /* A file that had a link when it was opened. */
	uint32_t memory_alignment; /* Of each segment's address, and of its length. 1 unless direct. */
	uint32_t length_alignment;
	uint32_t dsync_alignment; /* Of the writes that take RWF_DSYNC. With 0, all share syncs. */
	uint32_t block_size;
	uint32_t physical_block_size;
	uint64_t size;
	dev_t device; /* With the inode, which is 0 for a block device, this says what is open. */
	ino_t inode;
};

/* A private copy of the file's last page, which the kernel drops when the file is cut. */
struct file_canary {
	pthread_mutex_t lock; /* Among those who place it. */
	void *page;
	_Atomic uint32_t value; /* What the page begins with; 0 while there is none. */
};

struct file_disk {
	struct bdev bdev;
	struct open_file handle;
	const struct file_engine *engine;
	struct worker_pool *workers;
	bool is_open;
	struct uring_disk *uring;
	int worker_wake_fd;

	/* In the main table, or -1: a block device or a file on tmpfs; what wakes the worker that serves
	 * `uring`. */
	int reactor_fd;
	int wake_fd;
	atomic_bool is_read_by_reactors; /* On tmpfs, until the file that `reactor_fd` has is replaced. */
	dev_t first_device;
	ino_t first_inode;

	struct bdev_offload submissions;  /* Those of aio that may each take as long as their I/O. */
	struct bdev_offload transfers;	  /* Reads and writes from start to end. */
	struct bdev_offload blocking_ops; /* Unmap, write zeroes, copy and seeks. */
	struct bdev_offload syncs;	  /* One at a time. */
	_Atomic uint64_t syncs_begun;
	atomic_int sync_error; /* Once set, it stays. */

	/* What has happened to a file under its bdev. All I/O fails meanwhile. */
	atomic_bool has_shrunk; /* Until a rescan. */
	atomic_bool is_replaced;
	struct file_canary canary;
	atomic_bool may_map;

	/* The control thread's. */
	struct list link;
	struct hash_node by_name; /* While it is opened early, and not registered. */
	struct bdev_file_options options;
	struct work work; /* The opening, and the closing. */
	struct work marking;
	struct timer timer;
	uint64_t give_up_at;
	uint64_t opening_since;
	atomic_bool is_awaited; /* The end of the opening is. Whoever clears this decides. */
	bool is_deleted_for_good;
	int open_result;
	struct error open_error;
	bdev_created_fn *created;
	void *context;
	char texts[]; /* The options' name and filename. */
};

struct file_batch_ops {
	void (*run)(struct bdev_io **ios, unsigned int count, int *results); /* On a worker. */
	void (*done)(struct bdev_io *io, int result);			     /* On the reactor. */
	bool takes_reactors_core; /* So the responses that are ready go out before the worker starts. */
};

/* What a worker has of one channel, and what came meanwhile. */
struct file_batch {
	const struct file_batch_ops *ops; /* A disk uses only one kind. */
	struct work work;
	struct task start;
	struct list waiting;
	unsigned int count;
	struct bdev_io *ios[FILE_RING_BATCH];
	int results[FILE_RING_BATCH];
};

struct file_channel {
	struct file_ring *ring;
	struct bdev_channel *channel;
	struct list open_link;	      /* In the ring's `channels`. */
	bool uses_ring;		      /* Its I/O takes room there. */
	struct file_batch batches[2]; /* Reads go on while writes wait for a frozen file system. */
	struct list link;	      /* In the ring's `channels_waiting`, while `waiting` has I/O. */
	struct list waiting;
	unsigned int in_kernel;
	bool nowait_refused;
	bool looks_intact; /* A file on tmpfs, in the pass of `checked_at`. */
	uint64_t checked_at;

	/* Flushes share a sync, but only one that begins after they came. */
	struct bdev_io *leading_flush;
	struct list following_flushes;
	struct list next_flushes;
	uint64_t syncs_at_last_flush;

	/* For durable writes, the next sync also waits for as many of them as were still in the kernel. */
	unsigned int writes_to_sync;
	unsigned int awaited_writes;
	struct timer sync_delay;
};

/* The start of an engine's struct for one reactor. All its disks share it, and it is never freed. */
struct file_ring {
	const struct file_engine *engine;
	struct reactor *reactor;
	struct watch watch;
	struct task submit;
	struct list channels_waiting;
	struct list channels;
	unsigned int in_kernel;
};

struct file_engine {
	struct bdev_module module;
	struct file_ring **rings; /* By reactor. */
	uint32_t watch_events;
	bool has_ring_per_file;

	/* On a worker. Sets watch.fd and watch.ready. Returns NULL on failure. */
	struct file_ring *(*create_ring)(struct error *error);
	/* On the disk's worker. The second may be NULL, and is also called if the first was not, or has
	 * failed. */
	int (*open_disk)(struct file_disk *disk, struct error *error);
	void (*close_disk)(struct file_disk *disk);
	/* May be NULL. On its reactor, when its last channel closes. */
	void (*stop_ring)(struct file_ring *ring);
	/* They are of one channel. Ends each with file_ring_finish(), at once or later. */
	void (*submit)(struct file_ring *ring, struct bdev_io **ios, unsigned int count);
};

static inline struct file_disk *file_disk_of(const struct bdev_io *io)
{
	return container_of(io->channel->bdev, struct file_disk, bdev);
}

static inline struct file_channel *file_channel_of(const struct bdev_channel *channel)
{
	return channel->state;
}

/* The flags of a read or write that goes to the kernel's ring. */
static inline int file_rw_flags(const struct bdev_io *io)
{
	if (!(io->flags & BDEV_IO_FUA) || io->type != BDEV_IO_WRITE)
		return 0;

	uint32_t alignment = file_disk_of(io)->handle.dsync_alignment;

	return alignment && !((bdev_io_offset(io) | bdev_io_length(io)) & (alignment - 1)) ? RWF_DSYNC : 0;
}

/* disk.c: on the control thread. */
int file_disk_create(const struct file_engine *engine, const struct bdev_file_options *options,
		     bdev_created_fn *created, void *context, struct error *error);
void file_disk_close(void *user);
json_t *file_disk_describe(const struct bdev *bdev);

/*
 * For an upgrade. While the first is set, a stop leaves the files open, and does not sync them. The second
 * closes those, and the ones that were opened early in vain. Nobody waits for that.
 */
void file_disks_keep_open(bool keeps_open);
void file_disks_close_unused(void);

/* handover.c: on the control thread. What has gone wrong with a disk stays so in the next process. */
void file_hand_over_faults(const struct file_disk *disk);
void file_take_over_faults(struct file_disk *disk);

/* disk.c, on a worker. Opens what `options` name if it has their identity, and fills that in. */
int file_open_checked(struct bdev_file_options *options, struct open_file *handle, struct uuid *uuid,
		      struct error *error);

/* open.c: on a worker. -EBUSY, with `device` and `inode` set, while somebody else holds the file. */
int file_open(struct open_file *handle, const struct bdev_file_options *options, struct error *error);
void file_close(const struct open_file *handle);
int file_read_size(const struct open_file *handle, uint64_t *size);

/* host_data.c: the first on a worker, the second on the control thread. */
void file_recall_host_data(struct file_disk *disk);
void file_note_host_data(struct bdev *bdev);

/* lock.c: on a worker. -EBUSY while somebody else uses the file. */
int file_lock(const struct open_file *handle, const struct bdev_file_options *options, struct error *error);

/* identity.c: on a worker. `facts` gets the identity, and `uuid` the default for these options. */
int file_identify(const struct open_file *handle, const struct bdev_file_options *options,
		  char facts[BDEV_FILE_IDENTITY_SIZE], struct uuid *uuid, struct error *error);

/* On any thread. Whether two identities are those of the same storage. */
bool file_identity_matches(const char *saved, const char *found);

/* The identity of a device without a worldwide identifier has its size. Any other stays as it is. */
void file_identity_resize(char identity[BDEV_FILE_IDENTITY_SIZE], uint64_t size);

/* fault.c: on a worker. The check comes before I/O, and returns -ENODATA if the file has a fault. */
int file_check(struct file_disk *disk);
void file_place_canary(struct file_disk *disk, uint64_t size);
void file_remove_canary(struct file_disk *disk);

/* On a worker too. The second makes the state directory agree with `has_shrunk`. */
void file_recall_shrinking(struct file_disk *disk);
void file_record_shrinking(struct file_disk *disk);
void file_check_for_closing(struct file_disk *disk);

/* On any thread. */
bool file_has_lost_canary(const struct file_disk *disk);

/* On any thread. The file in the state directory that records a kind of fault; false without one. */
bool file_name_record(const struct file_disk *disk, const char *kind, char path[PATH_MAX]);

/* On any thread. Returns 0 if there is no fault. */
int file_report_fault(const struct file_disk *disk, struct error *error);

/* Reads an attribute of a block device in sysfs, or of the disk that holds it. False if absent or empty. */
bool file_read_disk_attribute(dev_t device, const char *name, char *line, size_t size);

/* blocking.c: on a worker. Each returns 0 or a negative errno. */
int file_transfer(struct bdev_io *io);
int file_run_blocking(struct bdev_io *io);

/* sync.c: the first on any thread, two on a worker, one on the control thread, the rest on a reactor. */
void file_inherit_failed_sync(struct file_disk *disk);
void file_recall_failed_sync(struct file_disk *disk);
void file_sync_for_closing(struct file_disk *disk);
void file_syncs_init(struct file_disk *disk);
void file_complete_after_sync(struct bdev_io *io);

/* It was counted in `writes_to_sync`, and has left the kernel. If it is whole, it completes after a sync. */
void file_end_write_to_sync(struct bdev_io *io, bool is_whole);

/* batch.c: on a reactor. The second must follow the first. */
void file_batch_add(struct bdev_io *io, const struct file_batch_ops *ops);
void file_batches_start(struct file_channel *own);

/* cached.c: on a reactor. The first returns whether it has completed the read. */
bool file_read_on_reactor(struct bdev_io *io);
void file_submit_cached(struct bdev_io **ios, unsigned int count);

/* reaper.c: on a worker, before any disk has workers. */
int file_reaper_prepare(struct error *error);

/* On any thread, with NULL for one of them. It unmaps these pages, which would keep file systems mounted. */
void file_reaper_swap_page(void *old, void *new);

/* On a reactor, whenever it changes whether aio's I/O has been in the kernel for long. */
void file_reaper_note_stuck(bool is_stuck);

/* ring.c. The first on a worker, the second on the control thread, the rest on a reactor. */
int file_rings_create(const struct file_engine *engine, struct error *error);
void file_offloads_init(struct file_disk *disk);
int file_open_channel(void *user, struct bdev_channel *channel, void **state);
void file_close_channel(void *state);
void file_submit(void *state, struct bdev_io *io);

/* `result` is a count of bytes or a negative errno. What is short, or would block, goes to a worker. */
void file_ring_finish(struct bdev_io *io, long result);

static inline void file_offload_init(struct file_disk *disk, struct bdev_offload *offload, unsigned int width,
				     int (*run)(struct bdev_io *io),
				     void (*done)(struct bdev_io *io, int result))
{
	bdev_offload_init(offload, width, run, done);
	offload->pool = disk->workers;
}

#define FILE_MODULE(module_name, product)                                                             \
	{                                                                                             \
		.name = (module_name), .product_name = (product),                                     \
		.ops.state_size = sizeof(struct file_channel), .ops.open_channel = file_open_channel, \
		.ops.close_channel = file_close_channel, .ops.submit = file_submit,                   \
		.ops.close = file_disk_close, .describe = file_disk_describe,                         \
		.note_host_data = file_note_host_data,                                                \
	}
