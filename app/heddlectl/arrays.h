/* Arrays and moves, in `status` and `doctor`. */
#pragma once

#include "doctor.h"
#include "status.h"

#define ARRAYS_PROGRESS_SIZE 64

/* "12%, 3 min left", from a "progress". Returns `text`. */
const char *arrays_format_progress(const json_t *progress, char text[ARRAYS_PROGRESS_SIZE]);

/* For an entry of heddle_get_moves. */
bool arrays_move_runs(const json_t *move);

extern const struct status_section status_arrays;
extern const struct status_section status_moves;

void check_arrays(struct exam *exam, struct client *client);
