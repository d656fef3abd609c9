/* Flushing the write caches of a stop that is held up. */
#include "control/late_flush.h"

#include <stdlib.h>

#include "bdev/bdev.h"
#include "reactor/runtime.h"
#include "util/log.h"

/* By then connections have had their time to close. */
#define DELAY (5 * SECOND)

static struct timer timer;

static void flushed(struct bdev_control_io *flush)
{
	if (flush->io.status)
		log_error("bdev '%s': its write cache could not be flushed for the stop", flush->bdev->name);
	free(flush);
}

static void flush_all(struct timer *unused)
{
	for (struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev)) {
		if (!bdev->write_cache)
			continue;

		struct bdev_control_io *flush = calloc(1, sizeof(*flush));

		if (!flush) {
			log_error("bdev '%s': there is no memory to flush its write cache", bdev->name);
			continue;
		}
		flush->io.type = BDEV_IO_FLUSH;
		bdev_submit_from_control(bdev, flush, flushed);
	}
}

void late_flush_schedule(void)
{
	reactor_start_timer(runtime_control(), &timer, DELAY, flush_all);
}

void late_flush_cancel(void)
{
	timer_stop(&timer);
}
