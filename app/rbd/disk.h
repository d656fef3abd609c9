/* An RBD image as a bdev. */
#pragma once

#include <rbd/librbd.h>

#include "connection.h"

#define DISK_LABEL_SIZE 256

struct disk {
	atomic_uint references; /* The bdev's, and one for each job. */
	struct connection *connection;
	char *pool_name;
	char *image_name;
	char label[DISK_LABEL_SIZE]; /* For messages. */
	uint32_t block_size;
	bool is_read_only;
	int update_fd; /* Readable when the image's header has changed. */

	/* Set by image_open(). */
	rados_ioctx_t pool;
	rbd_image_t image;
	bool is_watched;
	uint64_t watch_handle;
	bool has_exclusive_lock;
	char identity[128];
	char address[128]; /* By which Ceph knows this client. */

	/* Set by fence_join(). */
	char header[128]; /* The name of the image's header object. */
	char cookie[128]; /* Of this gateway's lock on it. */
	char pid_space[80];
	bool has_joined;

	/* monitor.c's. */
	int monitor_fd; /* Readable when a reactor wants a check. -1 unless other gateways may write too. */
	struct heddle_watch *monitor_watch;
	atomic_bool is_checking;
	uint64_t check_started;
	_Atomic uint64_t checked; /* When the last check that succeeded had started. */
	atomic_bool has_check_failed;

	atomic_int last_error; /* Of I/O, so that a run of equal ones is logged once. */

	/* On the control thread. */
	struct heddle_bdev *bdev; /* NULL once it is deleted. */
	struct heddle_watch *update_watch;
	uint64_t block_count;
	bool is_measuring;
	bool must_measure_again;
};

/* disk.c: the `release` of a job that has a reference to its disk. */
void disk_release_job(struct job *job);

/* The methods. */
void disk_create(struct heddle_call *call);
void disk_resize(struct heddle_call *call);

/* image.c: all of these block. image_close() also follows an image_open() that has failed. */
int image_open(struct disk *disk, struct fault *fault);
int image_measure(struct disk *disk, uint64_t *bytes, struct fault *fault);
int image_grow(struct disk *disk, uint64_t bytes, struct fault *fault);
void image_close(struct disk *disk);

/* fence.c: both block. The first comes before any write, and the second after the last has ended. */
int fence_join(struct disk *disk, struct fault *fault);
void fence_leave(struct disk *disk);

/* Blocklists the gateways that have died or hang. It blocks too. Returns 0 or a negative errno. */
int fence_others(const struct disk *disk);

/* monitor.c. The first two are for the control thread, and the others for a reactor. */
int monitor_start(struct disk *disk);
void monitor_stop(struct disk *disk);
uint64_t monitor_now(void);

/* Whether a write that came at that time may go. If not, the channel's `reconfigure` follows a check. */
bool monitor_allows_write(struct disk *disk, uint64_t arrived);

/* io.c. It fills in what the bdev can do, for its block size. */
void io_describe(struct heddle_bdev_info *info);
int io_open_channel(void *user, struct heddle_bdev_channel *channel, void **state);
void io_submit(void *state, struct heddle_bdev_io *io);
const char *io_describe_error(int code);
void io_resume(void *state);
void io_expedite(void *state);
void io_close_channel(void *state);
