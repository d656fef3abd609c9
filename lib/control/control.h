/* The control plane, as the daemon starts and stops it. All of it is for the control thread. */
#pragma once

#include "control/options.h"
#include "util/error.h"

/* The path of the RPC socket, or NULL. */
const char *control_socket(void);

/* Takes the socket, and reads the state or the configuration. It needs no runtime, and starts nothing. */
int control_open(const struct control_options *options, struct error *error);

/*
 * After runtime_start(). Brings the configuration into effect, opens the ports, and serves. `ended` comes
 * when all is torn down again: after control_stop(), or with the reason why it could not start.
 */
void control_start(done_fn *ended, void *context);

/* It may be called at any time after control_start(), and more than once. */
void control_stop(void);

/* After control_open(), also a failed one. After `ended`, if it was started, and before runtime_stop(). */
void control_close(void);
