/* Shortens the log by writing the whole state into it again, between the changes that go on. On the home
 * reactor. */
#pragma once

#include "module/lvol/engine.h"

/* Starts one if it is due, or goes on with the one that the load has found unfinished. */
void lvol_checkpoint_run(struct lvol_engine *engine);
