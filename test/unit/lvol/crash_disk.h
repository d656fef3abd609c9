/*
 * A disk in memory that completes I/O in any order, and keeps a journal. From the journal a test builds what
 * a crash at any earlier moment could have left.
 */
#pragma once

#include "bdev/module.h"

#define SECTOR 512
#define STALE_BYTE 0xee /* What a new or unmapped sector holds. */

enum crash {
	CRASH_KILL,  /* Writes in flight may be dropped or torn. */
	CRASH_POWER, /* So may all that are not flushed, in any order. */
};

struct crash_disk;

/* `sectors` is NULL, or the image to start with. It may grow to `capacity` sectors. */
struct crash_disk *crash_disk_create(size_t count, size_t capacity, const char *const *sectors,
				     bool has_cache, uint64_t seed);
struct bdev *crash_disk_bdev(const struct crash_disk *disk);

/* Once its bdev is deleted. */
void crash_disk_free(struct crash_disk *disk);

/* Any thread. The events so far, counted over all disks: each write and each flush starts and ends. */
uint32_t crash_disk_now(void);

/* Moves the moment of the crash one event on. Returns it, or 0 if it would pass `limit`. */
uint32_t crash_disk_advance(struct crash_disk *disk, uint32_t limit);

/* One possible image at that moment, as a pointer for each sector. It is valid until the next call of either.
 */
const char *const *crash_disk_cut(struct crash_disk *disk, enum crash crash, uint64_t *seed);
