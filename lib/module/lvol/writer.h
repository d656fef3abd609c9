/* Takes the log's pages and the superblock to the base, and flushes it. On the home reactor. */
#pragma once

#include "module/lvol/engine.h"

/* Starts what is due. */
void lvol_writer_run(struct lvol_engine *engine);

/* Resumes the waiters whose level has been reached. */
void lvol_writer_wake(struct lvol_engine *engine);

/* After a failure: nothing is written for a moment, and then everything that waits tries again. */
void lvol_writer_pause(struct lvol_engine *engine);

bool lvol_writer_is_busy(const struct lvol_engine *engine);
