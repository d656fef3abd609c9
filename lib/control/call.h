/* The registry of methods, and the life of a call. Private to this folder. */
#pragma once

#include "control/method.h"

struct registration {
	const struct method *method;
	const struct handler *handler;
};

/* Ends with an empty entry. */
const struct registration *registry_all(void);
void registry_clear(void);

/* NULL, with `error` set, if there is no such method. */
const struct registration *registry_find(const char *name, struct error *error);

/* From now on `dry_run` takes the place of `run`. */
void calls_set_dry_run(void);
bool calls_are_dry_run(void);

/* NULL if there is no memory. `finished` is called once, and the call is freed after it. */
struct call *call_new(const struct registration *registration,
		      void (*finished)(struct call *call, int result), void *origin);

/* Checks the parameters and carries the call out. It may finish inside this function. */
void call_start(struct call *call, const json_t *params);
void call_finish(struct call *call, int result);

/* Calls `next_step` with the result of `function`, which may be NULL, now or when call_done() brings it. */
void call_run_step(struct call *call, call_fn *function, void (*next_step)(struct call *call, int result));
call_fn *call_run_function(const struct call *call);

/*
 * Notes that this pass of the control thread works on the call, so that jansson's failures in it count
 * against the call. call_run_step(), call_done() and call_return() do so.
 */
void call_mark_active(struct call *call);

/* Fails if jansson has run out of memory while the call was active: something that it built may lack a part.
 */
int call_check_memory(struct call *call);

/* The same, in place of `result`: a missing part may be the true cause of any other error. */
int call_result_or_enomem(struct call *call, int result);

/* Words call->error as SPDK's clients expect it, and returns the code for JSON-RPC. */
int call_format_error(struct call *call);

/* Cancels the calls that only wait. `idle` runs once no call is left, never inside this function. */
void calls_drain(struct task *idle);

/* change.c: calls with an effect on an object. */
void change_start(struct call *call);
