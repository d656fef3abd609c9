/*
 * The data of --verify. Each 512-byte sector says where it belongs and which write it comes from, and the
 * rest of it follows from that. So a sector can be checked alone, also by a later run with another I/O size.
 */
#pragma once

#include <stdint.h>

#include "util/error.h"

#define STAMP_SECTOR_SIZE 512

struct stamp {
	uint64_t offset;
	uint64_t tag;	     /* Of the run and the namespace. */
	uint64_t generation; /* Counts the run's writes to this offset. */
};

/* What is known of the data that is read. */
enum stamp_history {
	STAMP_WRITTEN,	 /* This run wrote it, with exactly this stamp. */
	STAMP_UNTOUCHED, /* This run writes, but has not written here: anything but its data may be here. */
	STAMP_EARLIER,	 /* An earlier run wrote it, or it is still all zero. */
};

/* `stamp` is that of the first sector. Buffers are aligned to 8 bytes. */
void stamp_fill(void *buffer, size_t length, struct stamp stamp);

/* Returns how many bytes were proved right, or -EILSEQ with the offset and the kind of the first fault. */
int64_t stamp_check(const void *buffer, size_t length, struct stamp stamp, enum stamp_history history,
		    struct error *error);
