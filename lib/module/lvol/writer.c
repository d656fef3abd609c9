/*
 * One batch of pages is in flight at a time, and what is appended meanwhile shares the next.
 *
 * On a base with a write cache, a record may reach the medium before its data. So it has the data's checksum,
 * which a load verifies, and the data must not change until the record is sealed: a flush, a page that
 * announces that flush, and a second flush. Neither flush holds up the pages. Without a cache, written is
 * sealed.
 */
#include "module/lvol/writer.h"

#include <errno.h>

#include "module/lvol/log.h"
#include "util/log.h"

#define RETRY_DELAY (250 * MILLISECOND)

static void retry(struct timer *timer)
{
	lvol_engine_progress(container_of(timer, struct lvol_engine, log.retry_timer));
}

void lvol_writer_pause(struct lvol_engine *engine)
{
	reactor_start_timer(engine->home, &engine->log.retry_timer, RETRY_DELAY, retry);
}

/* The pages stay in the queue, so the base catches up with the memory once it works again. */
static void fail(struct lvol_engine *engine, const char *action, enum nvme_status status)
{
	log_limited(LOG_LEVEL_ERROR,
		    "volume store '%s' cannot %s: %s; changes fail until its base works again",
		    engine->metadata.superblock.name, action, nvme_status_name(status));
	lvol_writer_pause(engine);
	lvol_engine_kick(engine);
	for (enum lvol_level level = 0; level < LVOL_LEVELS; level++)
		lvol_waiters_resume(&engine->log.waiters[level], -EIO);
	lvol_waiters_resume(&engine->blocked, -EIO);
}

static void submit(struct lvol_engine *engine, struct lvol_io io)
{
	io.context = engine;

	int result = lvol_disk_submit(&engine->base, engine->home, &io);

	if (result < 0)
		io.done(engine, bdev_status_from_errno(result, io.type));
}

/* Returns whether both copies have ended, and at least one is written. */
static bool note_copy(struct lvol_engine *engine, struct lvol_mirrored_write *write, enum nvme_status status,
		      const char *action)
{
	if (status != NVME_STATUS_SUCCESS) {
		write->failures++;
		write->status = status;
	}
	if (--write->left > 0)
		return false;
	if (write->failures == 2)
		fail(engine, action, write->status);
	else if (write->failures == 1)
		log_limited(LOG_LEVEL_WARNING, "volume store '%s' could %s in only one copy: %s",
			    engine->metadata.superblock.name, action, nvme_status_name(write->status));
	return write->failures < 2;
}

/* Flushes */

static void reach(struct lvol_engine *engine, uint64_t flushed, uint64_t sealed)
{
	struct lvol_log *log = &engine->log;

	log->reached[LVOL_FLUSHED] = flushed;
	log->reached[LVOL_SEALED] = MAX(log->reached[LVOL_SEALED], sealed);
	if (sealed >= log->recovery_end)
		log->recovery_end = 0;
	lvol_engine_progress(engine);
}

static void flushed(void *context, enum nvme_status status)
{
	struct lvol_engine *engine = context;

	engine->log.is_flushing = false;
	if (status == NVME_STATUS_SUCCESS)
		reach(engine, engine->log.flush_covers, engine->log.flush_seals);
	else
		fail(engine, "flush its base", status);
}

static bool needs_announcement(const struct lvol_engine *engine, uint64_t *sequence)
{
	const struct lvol_log *log = &engine->log;

	*sequence = log->wanted[LVOL_ANNOUNCED];
	if (engine->has_write_cache || log->recovery_end)
		*sequence = MAX(*sequence, log->wanted[LVOL_SEALED]);
	return *sequence > log->reached[LVOL_ANNOUNCED];
}

static void flush_if_due(struct lvol_engine *engine)
{
	struct lvol_log *log = &engine->log;
	const uint64_t *reached = log->reached;
	uint64_t wanted =
		MAX(log->wanted[LVOL_FLUSHED], MAX(log->wanted[LVOL_SEALED], log->wanted[LVOL_ANNOUNCED]));
	bool would_seal = MIN(log->wanted[LVOL_SEALED], reached[LVOL_ANNOUNCED]) > reached[LVOL_SEALED];

	if (log->is_flushing || reached[LVOL_WRITTEN] == reached[LVOL_FLUSHED] ||
	    (wanted <= reached[LVOL_FLUSHED] && !would_seal))
		return;
	log->is_flushing = true;
	log->flush_covers = reached[LVOL_WRITTEN];
	log->flush_seals = reached[LVOL_ANNOUNCED];
	submit(engine, (struct lvol_io){ .type = BDEV_IO_FLUSH, .done = flushed });
}

/* Pages */

static void pages_written(void *context, enum nvme_status status)
{
	struct lvol_engine *engine = context;
	struct lvol_log *log = &engine->log;

	if (!note_copy(engine, &log->pages, status, "write its log"))
		return;
	for (; log->reached[LVOL_WRITTEN] < log->pages.sequence; log->reached[LVOL_WRITTEN]++)
		lvol_log_recycle_page(log, list_pop(&log->queue, struct lvol_log_page, link));
	log->reached[LVOL_ANNOUNCED] = log->pages.announces;
	lvol_engine_kick(engine);
	if (engine->has_write_cache)
		flush_if_due(engine);
	else
		reach(engine, log->pages.sequence,
		      log->recovery_end ? log->pages.announces : log->pages.sequence);
}

/* A load has undone some writes. Their records may be trusted only together with all that undo them. */
static uint64_t announcement(const struct lvol_log *log)
{
	return log->reached[LVOL_FLUSHED] >= log->recovery_end ? log->reached[LVOL_FLUSHED]
							       : log->reached[LVOL_ANNOUNCED];
}

static void write_pages(struct lvol_engine *engine)
{
	const struct lvol_superblock *superblock = &engine->metadata.superblock;
	struct lvol_log *log = &engine->log;
	uint64_t position = lvol_ring_position(superblock, engine->metadata.geometry.ring_pages,
					       log->reached[LVOL_WRITTEN] + 1);
	uint64_t offsets[2];
	uint64_t contiguous = lvol_ring_locate(superblock, position, offsets);
	struct iovec iov[LVOL_MAX_BATCH];
	size_t count = 0;

	log->pages = (struct lvol_mirrored_write){ .left = 2, .announces = announcement(log) };
	list_for_each(struct lvol_log_page, page, &log->queue, link) {
		if (count == MIN(contiguous, LVOL_MAX_BATCH))
			break;
		if (page == log->open_page)
			lvol_log_close_page(engine);
		page->page->header.length = to_le16((uint16_t)page->length);
		page->page->header.durable_sequence = to_le64(log->pages.announces);
		page->page->header.checksum = to_le32(lvol_page_checksum(page->page));
		iov[count++] = (struct iovec){ page->page, LVOL_PAGE_SIZE };
	}
	log->pages.sequence = log->reached[LVOL_WRITTEN] + count;
	for (unsigned int copy = 0; copy < 2; copy++)
		submit(engine, (struct lvol_io){ .type = BDEV_IO_WRITE,
						 .offset = offsets[copy],
						 .length = count * LVOL_PAGE_SIZE,
						 .data = { iov, 0 },
						 .done = pages_written });
}

/* The superblock. One copy is written after the other, the weaker first, so a crash leaves a good one. */

static void superblock_written(void *context, enum nvme_status status);

static void write_superblock_copy(struct lvol_engine *engine, unsigned int copy)
{
	struct iovec iov = { engine->log.superblock_buffer, LVOL_PAGE_SIZE };

	submit(engine, (struct lvol_io){ .type = BDEV_IO_WRITE,
					 .flags = BDEV_IO_FUA,
					 .offset = copy * LVOL_SUPERBLOCK_STRIDE,
					 .length = LVOL_PAGE_SIZE,
					 .data = { &iov, 0 },
					 .done = superblock_written });
}

static void superblock_written(void *context, enum nvme_status status)
{
	struct lvol_engine *engine = context;
	struct lvol_log *log = &engine->log;

	if (status != NVME_STATUS_SUCCESS && log->superblock.left == 1 && log->superblock.failures == 0)
		log->weaker_superblock = !log->weaker_superblock;
	if (note_copy(engine, &log->superblock, status, "write its superblock")) {
		log->reached[LVOL_SUPERBLOCK] = log->superblock.sequence;
		lvol_engine_kick(engine);
	} else if (log->superblock.left > 0) {
		write_superblock_copy(engine, !log->weaker_superblock);
	}
}

void lvol_writer_run(struct lvol_engine *engine)
{
	const struct lvol_superblock *superblock = &engine->metadata.superblock;
	struct lvol_log *log = &engine->log;
	uint64_t sequence;

	if (timer_is_running(&log->retry_timer))
		return;
	if (log->superblock.left == 0 && log->reached[LVOL_SUPERBLOCK] < superblock->generation) {
		log->superblock =
			(struct lvol_mirrored_write){ .left = 2, .sequence = superblock->generation };
		lvol_superblock_encode(superblock, log->superblock_buffer);
		write_superblock_copy(engine, log->weaker_superblock);
	}
	if (log->pages.left > 0 || log->reached[LVOL_SUPERBLOCK] < log->hold_until)
		return;
	if (list_is_empty(&log->queue) && needs_announcement(engine, &sequence) &&
	    announcement(log) >= sequence) {
		int result = lvol_log_append_empty_page(engine);

		if (result < 0)
			fail(engine, "extend its log", bdev_status_from_errno(result, BDEV_IO_WRITE));
	}
	if (!list_is_empty(&log->queue))
		write_pages(engine);
	else if (engine->has_write_cache)
		flush_if_due(engine);
}

void lvol_writer_wake(struct lvol_engine *engine)
{
	struct list due = LIST_INITIALIZER(due);

	for (enum lvol_level level = 0; level < LVOL_LEVELS; level++) {
		list_for_each_safe(struct lvol_waiter, waiter, &engine->log.waiters[level], link) {
			if (waiter->sequence > engine->log.reached[level])
				continue;
			list_remove(&waiter->link);
			list_append(&due, &waiter->link);
		}
	}
	lvol_waiters_resume(&due, 0);
}

bool lvol_writer_is_busy(const struct lvol_engine *engine)
{
	return engine->log.pages.left > 0 || engine->log.superblock.left > 0 || engine->log.is_flushing;
}
