/* The Compare command. */
#pragma once

#include "nvmf/request.h"

extern const struct command_type compare_command;

/* Compares an admitted request's data with its blocks, and calls `done` with the status in `io`. */
void compare_blocks(struct request *request, void (*done)(struct bdev_io *io));

/* For SMART. compare_blocks() does it itself. */
void compare_count(const struct request *request);
