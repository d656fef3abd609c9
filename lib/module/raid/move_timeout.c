/*
 * How long hosts wait for a move's destination before they go on without it. A destination that hangs now and
 * then catches up in between. One that is always slower than the limit never would, so the limit rises while
 * the move gets nowhere, and falls again when the destination is quick.
 */
#include "module/raid/array.h"

#include "util/log.h"

/* A write may wait this long for the copier's window, and then for its own I/O. */
#define LEAST_TIMEOUT (40 * MILLISECOND)
#define SETBACKS_TO_RISE 4
#define QUICK_WINDOWS_TO_FALL 32

static void set_timeout(struct raid *array, uint64_t timeout)
{
	array->timeout = MIN(MAX(timeout, LEAST_TIMEOUT), array->options.timeout);
	array->move_timeout.setbacks = array->move_timeout.quick_windows = 0;
}

void raid_move_timeout_start(struct raid *array)
{
	set_timeout(array, LEAST_TIMEOUT);
}

void raid_move_timeout_note_late(struct raid *array)
{
	log_limited(LOG_LEVEL_NOTICE, "%s: hosts go on without the destination, after %llu ms", array->owner,
		    (unsigned long long)(array->timeout / MILLISECOND));
	array->move_timeout.quick_windows = 0;
	if (++array->move_timeout.setbacks == SETBACKS_TO_RISE)
		set_timeout(array, 2 * array->timeout);
}

/* Catching up does not count, or a move under load could fall behind as often as it catches up. */
void raid_move_timeout_note_window(struct raid *array, uint64_t blocks_done, uint64_t time)
{
	struct raid_move_timeout *seen = &array->move_timeout;

	if (blocks_done <= seen->most_blocks)
		return;
	seen->most_blocks = blocks_done;
	seen->setbacks = 0;
	if (time > array->timeout / 4)
		seen->quick_windows = 0;
	else if (time > 0 && ++seen->quick_windows == QUICK_WINDOWS_TO_FALL)
		set_timeout(array, array->timeout / 2);
}
