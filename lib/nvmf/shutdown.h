/*
 * After a controller's shutdown, its host may take it that the power can go. So the namespaces' write caches
 * are flushed, in the background, since a backend may hang. For the control thread.
 */
#pragma once

#include "bdev/bdev.h"

struct controller;

/* A namespace's. Shutdowns are numbered, and those that come during one flush share the next. */
struct shutdown_flush {
	struct bdev_control_io io;
	uint64_t wanted;
	uint64_t running; /* 0 while there is no flush. */
	uint64_t succeeded;
	uint64_t failed;
};

enum shutdown_state {
	SHUTDOWN_FLUSHED,
	SHUTDOWN_FLUSHING,
	SHUTDOWN_FAILED,
};

void shutdown_start(struct controller *controller);
enum shutdown_state shutdown_state(const struct controller *controller);
