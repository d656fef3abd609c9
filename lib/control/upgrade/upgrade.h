/* Replacing the running daemon by another program: the old process's side, and its methods. */
#pragma once

#include "control/method.h"
#include "control/options.h"

extern const struct handler upgrade_handlers[];

/*
 * Before the runtime starts. `stop` begins the daemon's usual stop, and `close_sockets` closes those for RPC
 * before its end. `server` points to NULL if there is none.
 */
void upgrade_init(const struct control_options *options, struct rpc_server *const *server, void (*stop)(void),
		  void (*close_sockets)(void));

/*
 * In every stop, once the bdevs are closed. If the stop is an upgrade's, this passes all to the new process,
 * and blocks until that serves. It fails if no process could take over.
 */
int upgrade_hand_over(struct error *error);

/* Tells the modules that an upgrade is over, in whichever process goes on. */
void upgrade_note_end(void);
