/*
 * What the control thread asks of a store's home reactor. But for lvol_find_ranges(), a store has one command
 * at a time. Each is embedded by its caller, who sets `done` and what the function names.
 */
#pragma once

#include "module/lvol/engine.h"

struct lvol_command {
	void (*done)(struct lvol_command *command); /* On the control thread. */
	int result;
	bool has_applied; /* Even after a failure: the memory has changed, and the base follows when it can.
			   */

	struct lvol_engine *engine;
	struct message message;
	struct lvol_waiter waiter;
};

static inline void lvol_command_send(struct lvol_command *command, struct lvol_engine *engine,
				     void (*run)(struct message *message))
{
	command->engine = engine;
	command->result = 0;
	command->has_applied = false;
	reactor_send(engine->home, &command->message, run);
}

static inline void lvol_command_report(struct message *message)
{
	struct lvol_command *command = container_of(message, struct lvol_command, message);

	command->done(command);
}

/* On the home reactor. It has the type of a waiter's `resume`. */
static inline void lvol_command_finish(struct lvol_waiter *waiter, int result)
{
	struct lvol_command *command = container_of(waiter, struct lvol_command, waiter);

	command->result = result;
	reactor_send(runtime_control(), &command->message, lvol_command_report);
}
