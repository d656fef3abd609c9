/* The superblock, then one pass over both copies of the log, then the data of the writes in its tail. */
#include "module/lvol/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "util/crc32c.h"

#define WINDOW_PAGES 256U
#define WINDOW_BYTES ((size_t)WINDOW_PAGES * LVOL_PAGE_SIZE)
#define MAX_GAP (2 * LVOL_MAX_BATCH) /* So many bad pages in a row end the search for later ones. */

struct scan {
	struct lvol_reader *reader;
	struct lvol_metadata *metadata;
	struct error *error;

	struct lvol_page *copies[2];
	bool unreadable[2][WINDOW_PAGES];
	uint64_t offsets[2];
	uint64_t first; /* The window's sequence numbers. */
	uint64_t count;

	uint64_t epoch;		/* Of the last page that was taken. */
	struct lvol_page *held; /* The pages of an unfinished transaction. */
	size_t held_count;
	uint64_t bad_copy; /* The last page with one, if it is not yet known to have been durable. */
	uint64_t undecided_bad_copies;
};

static void report(struct lvol_reader *reader, const char *format, ...) PRINTF_LIKE(2);

static void report(struct lvol_reader *reader, const char *format, ...)
{
	char text[ERROR_MESSAGE_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	reader->report(reader, text);
}

static void report_layer(void *reader, const char *text)
{
	report(reader, "%s", text);
}

/* The superblock */

static int read_superblock(struct scan *scan)
{
	struct lvol_superblock *chosen = &scan->metadata->superblock;
	struct lvol_superblock second;
	struct lvol_transfer reads[2];
	struct error causes[2];
	int results[2];

	if (scan->reader->size < LVOL_HEADER_SIZE)
		return error_set(scan->error, -EBADMSG, "the disk is too small to hold a store");
	for (unsigned int i = 0; i < 2; i++)
		reads[i] = (struct lvol_transfer){ scan->copies[i], i * LVOL_SUPERBLOCK_STRIDE,
						   LVOL_PAGE_SIZE, false };
	scan->reader->read(scan->reader, reads, 2);
	for (unsigned int i = 0; i < 2; i++) {
		results[i] = reads[i].has_failed ? error_set(&causes[i], -EIO, "it cannot be read")
						 : lvol_superblock_decode(reads[i].data, i ? &second : chosen,
									  &causes[i]);
		if (results[i] == -EPROTONOSUPPORT)
			return error_set(scan->error, results[i], "%s", causes[i].message);
	}
	if (results[0] < 0 && results[1] < 0)
		return error_set(scan->error, results[0],
				 "both superblocks are bad (the first: %s; the second: %s)",
				 causes[0].message, causes[1].message);
	if (results[0] < 0 || (results[1] == 0 && uuid_equal(&chosen->uuid, &second.uuid) &&
			       second.generation > chosen->generation))
		*chosen = second;
	else if (results[1] < 0 || !uuid_equal(&chosen->uuid, &second.uuid) ||
		 second.generation < chosen->generation)
		scan->reader->weaker_superblock = 1;
	for (unsigned int i = 0; i < 2; i++) {
		if (results[i] < 0)
			report(scan->reader, "copy %u of the superblock is bad: %s", i + 1,
			       causes[i].message);
		scan->reader->bad_copies += results[i] < 0;
	}
	if ((uint64_t)chosen->cluster_count * chosen->cluster_size > scan->reader->size)
		return error_set(scan->error, -EBADMSG,
				 "the store has %" PRIu64 " bytes, but its disk only %" PRIu64
				 "; give the disk its old size",
				 (uint64_t)chosen->cluster_count * chosen->cluster_size, scan->reader->size);
	scan->metadata->geometry = lvol_geometry_of(chosen);
	scan->metadata->cluster_size = chosen->cluster_size;
	return 0;
}

/* Pages */

/* After a failure the pages are read one by one, so that a bad sector costs only its own. */
static void read_singly(struct scan *scan, unsigned int copy)
{
	for (uint64_t i = 0; i < scan->count; i++) {
		struct lvol_transfer one = { &scan->copies[copy][i], scan->offsets[copy] + i * LVOL_PAGE_SIZE,
					     LVOL_PAGE_SIZE, false };

		scan->reader->read(scan->reader, &one, 1);
		scan->unreadable[copy][i] = one.has_failed;
	}
}

/* Returns the page's index in the window. */
static size_t move_window(struct scan *scan, uint64_t sequence)
{
	const struct lvol_superblock *superblock = &scan->metadata->superblock;
	uint64_t position = lvol_ring_position(superblock, scan->metadata->geometry.ring_pages, sequence);
	struct lvol_transfer reads[2];

	if (sequence - scan->first < scan->count)
		return sequence - scan->first;

	uint64_t contiguous = lvol_ring_locate(superblock, position, scan->offsets);

	scan->first = sequence;
	scan->count = MIN(contiguous, WINDOW_PAGES);
	memset(scan->unreadable, 0, sizeof(scan->unreadable));
	for (unsigned int i = 0; i < 2; i++)
		reads[i] = (struct lvol_transfer){ scan->copies[i], scan->offsets[i],
						   scan->count * LVOL_PAGE_SIZE, false };
	scan->reader->read(scan->reader, reads, 2);
	for (unsigned int i = 0; i < 2; i++) {
		if (reads[i].has_failed)
			read_singly(scan, i);
	}
	return 0;
}

/*
 * A crash may leave pages beyond the log's end, whole or torn. A later torn write may even complete one.
 * Their epoch gives them away.
 */
static bool is_valid(const struct scan *scan, const struct lvol_page *page, uint64_t sequence)
{
	const struct lvol_superblock *superblock = &scan->metadata->superblock;
	const struct lvol_page_header *header = &page->header;
	uint64_t earliest = sequence >= superblock->epoch_sequence ? superblock->epoch : scan->epoch;

	return from_le64(header->sequence) == sequence && from_le64(header->epoch) >= earliest &&
	       from_le64(header->epoch) <= superblock->epoch &&
	       from_le64(header->durable_sequence) < sequence && header->previous_count <= LVOL_PAGE_LAYERS &&
	       uuid_equal(&header->store, &superblock->uuid) &&
	       from_le32(header->checksum) == lvol_page_checksum(page);
}

/* The better copy, or NULL. It is valid until the window moves. */
static struct lvol_page *find_page(struct scan *scan, uint64_t sequence)
{
	size_t index = move_window(scan, sequence);
	struct lvol_page *best = NULL;

	for (unsigned int i = 0; i < 2; i++) {
		struct lvol_page *page = &scan->copies[i][index];

		if (!scan->unreadable[i][index] &&
		    (!best || from_le64(page->header.epoch) > from_le64(best->header.epoch)) &&
		    is_valid(scan, page, sequence))
			best = page;
	}
	return best;
}

static void mend_other_copy(struct scan *scan, struct lvol_page *page, uint64_t sequence)
{
	size_t index = sequence - scan->first;
	unsigned int other = page == &scan->copies[0][index];
	struct lvol_transfer write = { page, scan->offsets[other] + index * LVOL_PAGE_SIZE, LVOL_PAGE_SIZE,
				       false };

	if (!scan->unreadable[other][index] && memcmp(page, &scan->copies[other][index], sizeof(*page)) == 0)
		return;
	scan->bad_copy = sequence;
	scan->undecided_bad_copies++;
	if (scan->reader->repair)
		scan->reader->repair(scan->reader, &write);
}

/* Whether a page that is bad in both copies was once complete. Otherwise it is the end of the log. */
static bool was_durable(struct scan *scan, uint64_t sequence)
{
	if (sequence <= scan->metadata->superblock.durable_sequence)
		return true;
	for (uint64_t later = sequence + 1, last = sequence; later <= last + MAX_GAP; later++) {
		const struct lvol_page *page = find_page(scan, later);

		if (page && from_le64(page->header.durable_sequence) >= sequence)
			return true;
		if (page)
			last = later;
	}
	return false;
}

static int replay_failed(struct scan *scan, int code, uint64_t sequence)
{
	if (code == -EBADMSG)
		return error_set(scan->error, code, "page %" PRIu64 " of the log holds an impossible record",
				 sequence);
	return error_set_errno(scan->error, code, "cannot replay the log");
}

static int replay_held(struct scan *scan)
{
	int result = 0;

	for (size_t i = 0; result == 0 && i < scan->held_count; i++)
		result = lvol_replay_page(&scan->reader->replay, &scan->held[i]);
	scan->held_count = 0;
	return result;
}

static int hold(struct scan *scan, const struct lvol_page *page)
{
	if (scan->held_count == 0 || IS_POWER_OF_TWO(scan->held_count)) {
		struct lvol_page *grown = reallocarray(scan->held, 2 * scan->held_count + 1, sizeof(*grown));

		if (!grown)
			return -ENOMEM;
		scan->held = grown;
	}
	scan->held[scan->held_count++] = *page;
	scan->reader->replay.last_layers.count = 0;
	return 0;
}

static void note_durable(struct scan *scan, uint64_t sequence)
{
	struct lvol_reader *reader = scan->reader;

	reader->durable_sequence = MAX(reader->durable_sequence, sequence);
	lvol_replay_seal(&reader->replay, reader->durable_sequence);
	if (scan->bad_copy <= reader->durable_sequence) {
		reader->bad_copies += scan->undecided_bad_copies;
		scan->undecided_bad_copies = 0;
	}
}

static int take_page(struct scan *scan, struct lvol_page *page, uint64_t sequence)
{
	int result;

	/* A crash has cut that transaction short. */
	if (from_le64(page->header.epoch) != scan->epoch)
		scan->held_count = 0;
	scan->epoch = from_le64(page->header.epoch);
	note_durable(scan, from_le64(page->header.durable_sequence));
	mend_other_copy(scan, page, sequence);
	if (page->header.flags & LVOL_PAGE_CONTINUES)
		result = hold(scan, page);
	else
		result = replay_held(scan) ?: lvol_replay_page(&scan->reader->replay, page);
	return result < 0 ? replay_failed(scan, result, sequence) : 0;
}

/* The next page says which layers this one was about. */
static int lose_page(struct scan *scan, uint64_t sequence)
{
	size_t index = move_window(scan, sequence);

	/* The disk may be back in a moment, whereas a layer stays damaged. */
	if (scan->unreadable[0][index] || scan->unreadable[1][index])
		return error_set(scan->error, -EIO, "page %" PRIu64 " of the log cannot be read", sequence);

	const struct lvol_page *next = find_page(scan, sequence + 1);

	if (!next)
		return error_set(scan->error, -EBADMSG,
				 "pages %" PRIu64 " and %" PRIu64 " of the log are bad in both copies",
				 sequence, sequence + 1);

	int result = replay_held(scan);

	report(scan->reader, "page %" PRIu64 " of the log is bad in both copies", sequence);
	for (unsigned int i = 0; result == 0 && i < next->header.previous_count; i++)
		result = lvol_replay_lose(&scan->reader->replay, from_le64(next->header.previous_layers[i]));
	return result < 0 ? replay_failed(scan, result, sequence + 1) : 0;
}

static int read_log(struct scan *scan)
{
	const struct lvol_superblock *superblock = &scan->metadata->superblock;
	uint64_t sequence = superblock->start_sequence;
	uint64_t bad_superblocks = scan->reader->bad_copies;
	int result = 0;

	scan->reader->durable_sequence = MAX(superblock->durable_sequence, sequence - 1);
	for (; result == 0; sequence++) {
		struct lvol_page *page = find_page(scan, sequence);
		size_t index = sequence - scan->first;

		if (page)
			result = take_page(scan, page, sequence);
		else if ((scan->unreadable[0][index] && scan->unreadable[1][index]) ||
			 was_durable(scan, sequence))
			result = lose_page(scan, sequence);
		else
			break;
	}
	scan->reader->next_sequence = sequence;
	note_durable(scan, 0);
	if (result == 0 && scan->reader->bad_copies > bad_superblocks)
		report(scan->reader, "%" PRIu64 " of the log's pages had one bad copy",
		       scan->reader->bad_copies - bad_superblocks);
	return result;
}

/* Unsealed writes */

struct verification {
	struct lvol_transfer reads[LVOL_MAX_TRANSFERS];
	uint32_t *checksums[LVOL_MAX_TRANSFERS];
	size_t count;
	size_t bytes;
};

static bool read_batch(struct scan *scan, struct verification *batch)
{
	bool has_failed = false;

	if (batch->count > 0)
		scan->reader->read(scan->reader, batch->reads, batch->count);
	for (size_t i = 0; i < batch->count; i++) {
		has_failed |= batch->reads[i].has_failed;
		*batch->checksums[i] =
			crc32c(*batch->checksums[i], batch->reads[i].data, batch->reads[i].length);
	}
	batch->count = batch->bytes = 0;
	return !has_failed;
}

static bool compute_checksums(struct scan *scan, uint32_t *checksums)
{
	const struct lvol_replay *replay = &scan->reader->replay;
	struct verification batch = { 0 };

	for (size_t i = 0; i < replay->unsealed_count; i++) {
		const struct lvol_unsealed *write = &replay->unsealed[i];
		uint64_t offset = (uint64_t)write->physical * scan->metadata->cluster_size +
				  (uint64_t)write->first * LVOL_SUBCLUSTER;
		size_t left =
			lvol_replay_is_mapped(replay, write) ? (size_t)write->count * LVOL_SUBCLUSTER : 0;

		while (left > 0) {
			size_t length = MIN(left, 2 * WINDOW_BYTES - batch.bytes);

			batch.checksums[batch.count] = &checksums[i];
			batch.reads[batch.count++] =
				(struct lvol_transfer){ (char *)scan->copies[0] + batch.bytes, offset, length,
							false };
			batch.bytes += length;
			offset += length;
			left -= length;
			if ((batch.count == LVOL_MAX_TRANSFERS || batch.bytes == 2 * WINDOW_BYTES) &&
			    !read_batch(scan, &batch))
				return false;
		}
	}
	return read_batch(scan, &batch);
}

/* A record may have reached the medium before its data. Then the write never happened. */
static int verify_unsealed(struct scan *scan)
{
	struct lvol_replay *replay = &scan->reader->replay;
	uint32_t *checksums = calloc(replay->unsealed_count + 1, sizeof(*checksums));
	size_t undone = 0;

	if (!checksums)
		return error_set_errno(scan->error, -ENOMEM, "cannot verify the last writes");
	if (!compute_checksums(scan, checksums)) {
		free(checksums);
		return error_set(scan->error, -EIO, "the data of the last writes cannot be read");
	}
	scan->reader->has_unsealed = replay->unsealed_count > 0;
	for (size_t i = 0; i < replay->unsealed_count; i++) {
		struct lvol_unsealed write = replay->unsealed[i];

		if (checksums[i] != write.checksum && lvol_replay_is_mapped(replay, &write)) {
			lvol_replay_undo(replay, &write);
			replay->unsealed[undone++] = write;
		}
	}
	replay->unsealed_count = undone;
	free(checksums);
	return 0;
}

int lvol_read_store(struct lvol_reader *reader, struct lvol_metadata *metadata, struct error *error)
{
	struct lvol_page *window = aligned_alloc(LVOL_PAGE_SIZE, 2 * WINDOW_BYTES);

	reader->replay =
		(struct lvol_replay){ .metadata = metadata, .report = report_layer, .context = reader };
	if (!window)
		return error_set_errno(error, -ENOMEM, "cannot read the store");

	struct scan scan = { .reader = reader,
			     .metadata = metadata,
			     .error = error,
			     .copies = { window, window + WINDOW_PAGES } };
	int result = read_superblock(&scan) ?: read_log(&scan) ?: verify_unsealed(&scan);

	if (result == 0 && lvol_replay_finish(&reader->replay) < 0)
		result = error_set_errno(error, -ENOMEM, "cannot read the store");
	free(scan.held);
	free(window);
	return result;
}
