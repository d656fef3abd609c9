/*
 * Meeting reactors between two of their handlers. The control thread blocks meanwhile, so it sends them
 * nothing, and all that it has sent before has run. This is for rare steps that change who owns an object.
 */
#pragma once

#include "reactor/reactor.h"

typedef void halt_fn(struct reactor *reactor, void *context);

/* Runs `run` on the reactor and waits for that. False if it has not begun within `timeout`; then it never
 * does. */
bool reactor_call(struct reactor *reactor, halt_fn *run, void *context, uint64_t timeout);

/* The same for all reactors at once; the late ones are left out. Returns 0 or -ENOMEM. */
int reactors_call(halt_fn *run, void *context, uint64_t timeout);

/* Each may be NULL. */
struct halt_steps {
	halt_fn *before;	       /* On each reactor, as it stops. */
	void (*halted)(void *context); /* On the control thread, which may now read what the reactors own. */
	halt_fn *after;		       /* On each reactor, before it goes on. */
};

/*
 * Stops every reactor, and returns when all go on again. False if one has not come within `timeout`, or there
 * is no memory. Then `halted` is left out, and those that did come have run their two steps.
 */
bool reactors_halt(const struct halt_steps *steps, void *context, uint64_t timeout);
