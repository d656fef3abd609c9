/* Taking over from the process that has started this one. The calls come in this order, and most block. */
#pragma once

#include <stdbool.h>

#include <jansson.h>

#include "util/error.h"

/* Before any thread is started. It does nothing in a process that was started in the usual way. */
void successor_begin(void);

/* From then until it serves. */
bool successor_is_taking_over(void);

/* The path that the next upgrade runs by default. */
const char *successor_program(void);

/* Once the methods are registered: whether this program can restore the configuration. */
int successor_check_configuration(struct error *error);

/* Once the threads run: gives the modules the early items. `done` follows, maybe inside the call. */
void successor_open_early(void (*done)(void));

/* The hosts are paused from here on, and `handover_incoming` is filled. */
int successor_receive_state(struct error *error);

/* The saved calls, for a target without a state directory. */
const json_t *successor_entries(void);

/* Whether an object was not in effect in the old process, and so is not tried while hosts are paused. */
bool successor_postpones(const char *key);

/* At any time. Whether the old process still has this object's backend open; with NULL, any. Never blocks. */
bool successor_awaits_closing(const char *key);

/* Once the configuration is restored: adopts the connections, and waits for the old process to let go. */
int successor_adopt(struct error *error);

/* Lets hosts and clients go on. */
void successor_finish(void);

/* At any step. It leaves all as it is, as a crash would, since the sockets and files are still the old
 * process's. */
_Noreturn void successor_refuse(const struct error *error);
