/* Writes stamped sectors, and says what is wrong with one that is read back. */
#include "stamp.h"

#include <errno.h>
#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include "util/endian.h"
#include "util/random.h"

#define MAGIC UINT64_C(0x3176656c64646568) /* "heddlev1" */

struct sector {
	le64 magic;
	le64 offset;
	le64 tag;
	le64 generation;
	le64 payload[60];
};
_Static_assert(sizeof(struct sector) == STAMP_SECTOR_SIZE, "size of a sector");

static void fill_sector(struct sector *sector, const struct stamp *stamp)
{
	uint64_t state = stamp->tag;

	state = random_next(&state) ^ stamp->offset;
	state = random_next(&state) ^ stamp->generation;

	uint64_t word = random_next(&state);
	uint64_t step = random_next(&state) | 1;

	sector->magic = to_le64(MAGIC);
	sector->offset = to_le64(stamp->offset);
	sector->tag = to_le64(stamp->tag);
	sector->generation = to_le64(stamp->generation);
	for (size_t i = 0; i < ARRAY_SIZE(sector->payload); i++)
		sector->payload[i] = to_le64(word += step);
}

void stamp_fill(void *buffer, size_t length, struct stamp stamp)
{
	for (struct sector *sector = buffer; length; length -= sizeof(*sector)) {
		fill_sector(sector++, &stamp);
		stamp.offset += sizeof(*sector);
	}
}

static bool matches(const struct sector *sector, const struct stamp *stamp)
{
	struct sector expected;

	fill_sector(&expected, stamp);
	return memcmp(sector, &expected, sizeof(expected)) == 0;
}

static bool is_blank(const struct sector *sector)
{
	static const struct sector blank;

	return memcmp(sector, &blank, sizeof(blank)) == 0;
}

static struct stamp claimed_stamp(const struct sector *sector)
{
	return (struct stamp){ from_le64(sector->offset), from_le64(sector->tag),
			       from_le64(sector->generation) };
}

static int explain(const struct sector *sector, const struct stamp *expected, enum stamp_history history,
		   struct error *error)
{
	struct stamp found = claimed_stamp(sector);

	if (is_blank(sector))
		error_format(error, -EILSEQ, "lost: it was written, but reads as zeroes");
	else if (history == STAMP_EARLIER && from_le64(sector->magic) != MAGIC)
		error_format(error, -EILSEQ, "corrupt, or not written with --verify");
	else if (!matches(sector, &found))
		error_format(error, -EILSEQ, "corrupt: these bytes were never written");
	else if (found.offset != expected->offset || history == STAMP_UNTOUCHED)
		error_format(error, -EILSEQ, "misdirected: it was written to offset %" PRIu64, found.offset);
	else if (found.tag != expected->tag)
		error_format(error, -EILSEQ, "stale or misdirected: it is from another run or namespace");
	else
		error_format(error, -EILSEQ,
			     "stale: it is from write %" PRIu64 ", but the last was write %" PRIu64,
			     found.generation, expected->generation);
	error_prefix(error, "the sector at offset %" PRIu64, expected->offset);
	return -EILSEQ;
}

/* Returns 1 if the sector is right, 0 if nothing can be said, and -1 if it is wrong. */
static int check_sector(const struct sector *sector, const struct stamp *expected, enum stamp_history history)
{
	struct stamp found = claimed_stamp(sector);

	if (history == STAMP_WRITTEN)
		return matches(sector, expected) ? 1 : -1;
	if (history == STAMP_UNTOUCHED)
		return found.tag == expected->tag ? -1 : 0;
	if (is_blank(sector))
		return 0;
	return found.offset == expected->offset && matches(sector, &found) ? 1 : -1;
}

int64_t stamp_check(const void *buffer, size_t length, struct stamp stamp, enum stamp_history history,
		    struct error *error)
{
	int64_t proved = 0;

	for (const struct sector *sector = buffer; length; length -= sizeof(*sector), sector++) {
		int64_t verdict = check_sector(sector, &stamp, history);

		if (verdict < 0)
			return explain(sector, &stamp, history, error);
		proved += verdict * STAMP_SECTOR_SIZE;
		stamp.offset += sizeof(*sector);
	}
	return proved;
}
