/* Reads a store into memory. It blocks, and serves the daemon's load and the offline check alike. */
#pragma once

#include "module/lvol/replay.h"

#define LVOL_MAX_TRANSFERS 64

struct lvol_transfer {
	void *data;
	uint64_t offset; /* These two are multiples of 4 KiB. */
	size_t length;
	bool has_failed;
};

struct lvol_reader {
	uint64_t size; /* Of the disk, in bytes. */
	/* Does up to LVOL_MAX_TRANSFERS reads, in any order. */
	void (*read)(struct lvol_reader *reader, struct lvol_transfer *transfers, size_t count);
	/* Overwrites a bad copy of a page with the good one. May be NULL. */
	void (*repair)(struct lvol_reader *reader, struct lvol_transfer *transfer);
	/* Gets a sentence about each fault that does not stop the load. */
	void (*report)(struct lvol_reader *reader, const char *text);

	/* The results. `replay.unsealed` lists the writes that were undone. */
	struct lvol_replay replay;
	uint64_t next_sequence;
	uint64_t durable_sequence;
	bool has_unsealed;
	uint64_t bad_copies;		/* Without those that a crash has left unfinished. */
	unsigned int weaker_superblock; /* The copy that is bad or old; 0 if they agree. */
};

/*
 * `metadata` is initialized and empty. Fails with -EBADMSG, -EPROTONOSUPPORT, -EIO or -ENOMEM. In any case
 * the caller destroys `metadata`, and frees `replay.unsealed`.
 */
int lvol_read_store(struct lvol_reader *reader, struct lvol_metadata *metadata, struct error *error);
