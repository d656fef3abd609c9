/* I/O statistics of a bdev. For the control thread; reading them does not pause I/O. */
#pragma once

#include "bdev/bdev.h"
#include "util/io_stats.h"

/* Times are nanoseconds between the starts of two loop passes. Failed I/O counts only in `errors`. */
struct bdev_type_stats {
	uint64_t operations;
	uint64_t bytes;
	uint64_t errors;
	uint64_t total_latency;
	uint64_t min_latency; /* 0 while there is none. */
	uint64_t max_latency;
};

struct bdev_stats {
	struct bdev_type_stats types[BDEV_IO_TYPES];
};

enum bdev_stats_reset {
	BDEV_RESET_NONE = 0,
	BDEV_RESET_EXTREMES = 1 << 0,
	BDEV_RESET_ERRORS = 1 << 1,
	BDEV_RESET_TOTALS = 1 << 2,
	BDEV_RESET_ALL = BDEV_RESET_EXTREMES | BDEV_RESET_ERRORS | BDEV_RESET_TOTALS,
};

/* Reads the sum over all reactors, and resets in the same step, so that no I/O goes uncounted. */
void bdev_get_stats(struct bdev *bdev, enum bdev_stats_reset reset, struct bdev_stats *stats);

/* One reactor's share. Returns false, with zeros, if the bdev was never open there. */
bool bdev_get_channel_stats(struct bdev *bdev, unsigned int reactor_index, enum bdev_stats_reset reset,
			    struct bdev_stats *stats);

/* Since the bdev was made, whatever has been reset. */
void bdev_add_totals(const struct bdev *bdev, struct io_totals *totals);

/* Whether its module has left an I/O unanswered for BDEV_HUNG_SECONDS. It is looked at every second. */
bool bdev_is_hung(const struct bdev *bdev);

/* Finds the bdevs whose I/O waits for a limit of a bdev below them, for the two that follow. */
void bdevs_survey_backlogs(void);

/* For in_flight_count(), on that reactor while the control thread waits. */
void bdev_count_waits(const struct bdev *bdev, const struct reactor *reactor);
bool bdev_io_is_throttled(const struct bdev_io *io);
