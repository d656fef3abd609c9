/* What the files behind the aio and uring modules share. */
#pragma once

#include <sys/stat.h>
#include <sys/uio.h>

#include "bdev/offload.h"
#include "module/file/file.h"

/* Reads and writes that one reactor has in the kernel, per engine, and how many it hands over per call. */
#define FILE_RING_DEPTH 512U
#define FILE_RING_BATCH 64U

/* An open file or block device. */
struct open_file {
	int fd;
	int sync_fd; /* The same as `fd` unless writes to a file take RWF_DSYNC. */
	bool is_device;
	bool direct;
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

/* What has happened to a file under its bdev. All I/O fails until the operator has dealt with it. */
enum file_fault {
	FILE_INTACT,
	FILE_SHRUNK,
	FILE_UNLINKED,
};

struct file_disk {
	struct bdev bdev;
	struct open_file handle;
	const struct file_engine *engine;

	struct bdev_offload submissions; /* The engine's own: those that the kernel would not take at once. */
	struct bdev_offload transfers;	 /* Reads and writes from start to end. */
	struct bdev_offload blocking_ops; /* Unmap, write zeroes, copy and seeks. */
	struct bdev_offload syncs;	  /* One at a time. */
	_Atomic uint64_t syncs_begun;
	int sync_error; /* Once set, it stays. */
	_Atomic enum file_fault fault;

	/* The control thread's. */
	struct list link;
	struct bdev_file_options options;
	struct work work; /* The opening. */
	struct timer retry;
	uint64_t give_up_at;
	int open_result;
	struct error open_error;
	bdev_created_fn *created;
	void *context;
	char texts[]; /* The options' name and filename. */
};

struct file_channel {
	struct file_ring *ring;
	struct list link; /* In the ring's `channels_waiting`, while `waiting` has I/O. */
	struct list waiting;
	unsigned int in_kernel;
	bool nowait_refused[2]; /* For BDEV_IO_READ and BDEV_IO_WRITE. */

	/* Flushes share a sync, but only one that begins after they came. */
	struct bdev_io *leading_flush;
	struct list following_flushes;
	struct list next_flushes;
	uint64_t syncs_at_last_flush;
};

/* The start of an engine's struct for one reactor. All its disks share it, and it is never freed. */
struct file_ring {
	const struct file_engine *engine;
	struct reactor *reactor;
	struct watch watch;
	struct task submit;
	struct list channels_waiting;
	unsigned int channels;
	unsigned int in_kernel;
};

struct file_engine {
	struct bdev_module module;
	struct file_ring **rings; /* By reactor. */
	uint32_t watch_events;

	/* On a worker. Sets watch.fd and watch.ready. Returns NULL on failure. */
	struct file_ring *(*create_ring)(struct error *error);
	/* May be NULL. On the control thread. */
	void (*prepare_disk)(struct file_disk *disk);
	/* Ends each with file_ring_finish(), at once or later. */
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
void file_disk_stop(void *user);
json_t *file_disk_describe(const struct bdev *bdev);

/* The same file, on a worker. */
void file_disk_destroy(void *user);

/* open.c: on a worker. -EBUSY, with `device` and `inode` set, while somebody else holds the file. */
int file_open(struct open_file *handle, const struct bdev_file_options *options, struct error *error);
void file_close(const struct open_file *handle);
int file_read_size(const struct open_file *handle, uint64_t *size);

/* lock.c: on a worker. -EBUSY while somebody else uses the file. */
int file_lock(const struct open_file *handle, const struct bdev_file_options *options, struct error *error);

/* identity.c: on a worker. `facts` gets the identity, and `uuid` the default for these options. */
int file_identify(const struct open_file *handle, const struct bdev_file_options *options,
		  char facts[BDEV_FILE_IDENTITY_SIZE], struct uuid *uuid, struct error *error);

/* On any thread. Whether two identities are those of the same storage. */
bool file_identity_matches(const char *saved, const char *found);

/* The identity of a device that has no identifier is its size. Any other stays as it is. */
void file_identity_resize(char identity[BDEV_FILE_IDENTITY_SIZE], uint64_t size);

/* fault.c: on any thread, before I/O. Returns -ENODATA if the file has a fault. */
int file_check(struct file_disk *disk);

/* Returns 0 if there is no fault. */
int file_report_fault(const struct file_disk *disk, struct error *error);

/* Reads an attribute of a block device in sysfs, or of the disk that holds it. False if absent or empty. */
bool file_read_disk_attribute(dev_t device, const char *name, char *line, size_t size);

/* blocking.c: on a worker. Each returns 0 or a negative errno. */
int file_transfer(struct bdev_io *io);
int file_run_blocking(struct bdev_io *io);
int file_sync(struct bdev_io *io);

/* ring.c. The first on a worker, the second on the control thread, the rest on a reactor. */
int file_rings_create(const struct file_engine *engine, struct error *error);
void file_offloads_init(struct file_disk *disk);
int file_open_channel(void *user, struct bdev_channel *channel, void **state);
void file_close_channel(void *state);
void file_submit(void *state, struct bdev_io *io);

/* `result` is a count of bytes or a negative errno. What is short, or would block, goes to a worker. */
void file_ring_finish(struct bdev_io *io, long result);

#define FILE_MODULE(module_name, product)                                                             \
	{                                                                                             \
		.name = (module_name), .product_name = (product),                                     \
		.ops.state_size = sizeof(struct file_channel), .ops.open_channel = file_open_channel, \
		.ops.close_channel = file_close_channel, .ops.submit = file_submit,                   \
		.ops.stop = file_disk_stop, .ops.destroy = file_disk_destroy,                         \
		.describe = file_disk_describe,                                                       \
	}
