/* The signals that stop the daemon, and the deadline by which it has ended whatever its threads wait for. */
#pragma once

#include <sys/types.h>

/*
 * Before any other thread starts. Returns an eventfd that gets the number of the first such signal, or a
 * negative errno. `early_status` is the exit status if that comes while the start waits for its input.
 */
int stop_catch_signals(int early_status);

/* The start has got to where there may be something to drain. */
void stop_expect_drain(void);

/* After an upgrade: passes on a signal that has come. Later ones stay pending, for parent.c. */
void stop_forward_to(pid_t successor);
