/*
 * An I/O waits for the earlier ones that overlap it, on any reactor, unless both only read. An I/O that
 * overlaps nothing waits for nothing. This is for all I/O of a bdev whose module may tear a block, and for
 * the writes that regions.c tracks.
 */
#include "bdev/core.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

/* A short I/O is listed under the region where it starts, and so reaches at most into the next. */
#define REGION_SIZE (128 * KIB)
#define BUCKETS 256U

struct bdev_overlaps {
	pthread_mutex_t lock; /* Only reactors take it, and only to go through these lists. */
	uint64_t arrivals;    /* An I/O that waits has its number in `scratch`. */
	struct list long_ios;
	struct list short_ios[BUCKETS];
};

int bdev_overlaps_create(struct bdev *bdev)
{
	struct bdev_overlaps *overlaps = bdev->core->overlaps = malloc(sizeof(*overlaps));

	if (!overlaps)
		return -ENOMEM;
	overlaps->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	overlaps->arrivals = 0;
	list_init(&overlaps->long_ios);
	for (unsigned int i = 0; i < BUCKETS; i++)
		list_init(&overlaps->short_ios[i]);
	return 0;
}

/* Whether `writer` changes a block that `other` reads or writes. */
static bool disturbs(const struct bdev_io *writer, const struct bdev_io *other)
{
	uint64_t end = writer->block + writer->block_count;

	if (!bdev_io_type_writes(writer->type))
		return false;
	if (other->block < end && writer->block < other->block + other->block_count)
		return true;
	return other->type == BDEV_IO_COPY && other->source_block < end &&
	       writer->block < other->source_block + other->block_count;
}

static void visit_list(struct list *list, struct bdev_io *io,
		       void (*visit)(struct bdev_io *io, struct bdev_io *other))
{
	list_for_each(struct bdev_io, other, list, overlap.link) {
		if (disturbs(io, other) || disturbs(other, io))
			visit(io, other);
	}
}

static void for_each_conflict(struct bdev_overlaps *overlaps, struct bdev_io *io,
			      void (*visit)(struct bdev_io *io, struct bdev_io *other))
{
	uint64_t first = bdev_io_offset(io) / REGION_SIZE;
	uint64_t last = (bdev_io_offset(io) + bdev_io_length(io) - 1) / REGION_SIZE;
	uint64_t count = io->type == BDEV_IO_COPY ? BUCKETS : MIN(last - first + 2, BUCKETS);

	visit_list(&overlaps->long_ios, io, visit);
	for (uint64_t i = 0; i < count; i++)
		visit_list(&overlaps->short_ios[(first - 1 + i) % BUCKETS], io, visit);
}

static void wait_for(struct bdev_io *io, struct bdev_io *earlier)
{
	io->overlap.earlier_ios++;
	earlier->overlap.has_waiters = true;
}

static void take_turn(struct bdev_io *io)
{
	if (io->completion_flags & COMPLETION_EMULATED)
		io->done(io);
	else
		bdev_dispatch(io);
}

void bdev_overlap_submit(struct bdev_io *io)
{
	struct bdev_overlaps *overlaps = io->channel->bdev->core->overlaps;
	bool is_short = io->type != BDEV_IO_COPY && bdev_io_length(io) <= REGION_SIZE;

	io->completion_flags |= COMPLETION_SERIALIZED;
	io->overlap.earlier_ios = 0;
	io->overlap.has_waiters = false;
	pthread_mutex_lock(&overlaps->lock);
	io->scratch.number = overlaps->arrivals++;
	for_each_conflict(overlaps, io, wait_for);
	list_append(is_short ? &overlaps->short_ios[bdev_io_offset(io) / REGION_SIZE % BUCKETS]
			     : &overlaps->long_ios,
		    &io->overlap.link);

	bool may_start = io->overlap.earlier_ios == 0;

	pthread_mutex_unlock(&overlaps->lock);
	if (may_start)
		take_turn(io);
}

static void resume(struct message *message)
{
	take_turn(container_of(message, struct bdev_io, message));
}

/* The I/O that ends has run, so every conflict of its own is a later I/O that waits for it. */
static void stop_waiting(struct bdev_io *io, struct bdev_io *later)
{
	debug_assert(later->overlap.earlier_ios > 0);
	if (--later->overlap.earlier_ios == 0)
		reactor_send(later->channel->reactor, &later->message, resume);
}

static void stop_waiting_if_later(struct bdev_io *io, struct bdev_io *other)
{
	if (other->overlap.earlier_ios > 0 && other->scratch.number > io->scratch.number)
		stop_waiting(io, other);
}

bool bdev_overlap_cancel(struct bdev_io *io)
{
	if (!(io->completion_flags & COMPLETION_SERIALIZED))
		return false;

	struct bdev_overlaps *overlaps = io->channel->bdev->core->overlaps;

	pthread_mutex_lock(&overlaps->lock);

	bool waits = io->overlap.earlier_ios > 0;

	if (waits) {
		io->completion_flags &= ~COMPLETION_SERIALIZED;
		list_remove(&io->overlap.link);
		for_each_conflict(overlaps, io, stop_waiting_if_later);
	}
	pthread_mutex_unlock(&overlaps->lock);
	return waits;
}

void bdev_overlap_end(struct bdev_io *io)
{
	struct bdev_overlaps *overlaps = io->channel->bdev->core->overlaps;

	io->completion_flags &= ~COMPLETION_SERIALIZED;
	pthread_mutex_lock(&overlaps->lock);
	list_remove(&io->overlap.link);
	if (io->overlap.has_waiters)
		for_each_conflict(overlaps, io, stop_waiting);
	pthread_mutex_unlock(&overlaps->lock);
}
