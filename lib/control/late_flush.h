/*
 * A stop closes the bdevs only when all I/O and calls have ended, so one disk that hangs keeps it from
 * syncing the others. For the control thread.
 */
#pragma once

/* Unless it is cancelled within a few seconds, flushes each bdev that has a write cache. */
void late_flush_schedule(void);
void late_flush_cancel(void);
