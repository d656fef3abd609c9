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
	bool has_joined;

	atomic_int last_error; /* Of I/O, so that a run of equal ones is logged once. */

	/* On the control thread. */
	struct heddle_bdev *bdev; /* NULL once it is deleted. */
	struct heddle_watch *update_watch;
	uint64_t block_count;
	bool is_measuring;
	bool must_measure_again;
};

/* disk.c: the methods. */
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

/* io.c. It fills in what the bdev can do, for its block size. */
void io_describe(struct heddle_bdev_info *info);
int io_open_channel(void *user, struct heddle_bdev_channel *channel, void **state);
void io_submit(void *state, struct heddle_bdev_io *io);
void io_expedite(void *state);
void io_close_channel(void *state);
