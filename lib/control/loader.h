/* Carrying out a configuration file, one call after the other. */
#pragma once

#include "control/method.h"

/* Reads the file, and checks every entry against its descriptor before any runs. It blocks. */
int loader_open(const char *path, bool ignore_errors, struct error *error);
void loader_close(void);

/* Whether an entry puts something on this bdev, such as a namespace, and the file is not loaded yet. */
bool loader_will_use(const struct bdev *bdev);

/* Runs the entries that belong to this phase, if a file is open. `done` never comes inside this call. */
void loader_run(enum method_phase phase, done_fn *done);

/* No further entry is started, and `done` does not come. */
void loader_stop(void);
