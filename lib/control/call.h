/* One call of a method, whether a client, a configuration file or the saved state made it. */
#pragma once

#include "control/lock.h"
#include "control/method.h"
#include "control/registry.h"

struct call {
	json_t *params;	      /* Checked against the descriptor. */
	json_t *saved;	      /* The parameters of the call that makes the object, as they will be saved. */
	const json_t *parent; /* The saved parameters of the parent object, or NULL. */
	bool exists;	      /* The object was there before this call. */
	bool is_restoring;
	bool is_from_file; /* From the configuration file, which may be loaded at every start. */
	json_t *result; /* NULL for `true`. Failed allocations in jansson are noticed without the handler. */
	struct error error;

	/* A creation's `run` may set these. */
	bool lacks_base; /* It has done nothing, and is to run again when its bases exist. */
	json_t *claimed; /* The names of the bdevs that it has claimed beyond its kind's bases. */

	/* For a handler that answers later. `cancel` ends a long wait when the daemon stops. */
	void *context;
	struct timer timer;
	uint64_t deadline;
	void (*cancel)(struct call *call);
	bool outlasts_stop; /* The stop does not wait for it. */

	/* The rest is not for handlers. */
	struct list link;
	struct list wait_link; /* While it waits for the ports to open. */
	const struct method *method;
	const struct handler *handler;
	char key[KEY_SIZE];
	struct lock_set locks;
	json_t *changes;		   /* What is being saved: see commit.h. */
	struct dependencies *dependencies; /* Of the entry that is being saved. */
	bool has_new_object;		   /* The call has added its object, so a rollback removes it. */
	bool is_carried_out;	  /* It is not saved, but has changed something that cannot be undone. */
	bool result_alloc_failed; /* The call took effect, but its answer could not be allocated. */
	bool has_replied;
	struct error rollback_cause; /* Kept for the reply, since the rollback's steps overwrite `error`. */
	unsigned int allocation_failures; /* jansson's count, when this pass or the call began. */
	uint64_t last_pass;		  /* The last pass of the control thread that worked on the call. */
	bool is_out_of_memory;
	/* If the code is not 0, these two replace the handler's `code` and `spdk_message` in an error reply.
	 */
	int rpc_error_code;
	const char *spdk_message;
	void (*next_step)(struct call *call, int result); /* NULL unless a step is running. */
	void (*finished)(struct call *call, int result);
	void *finished_context;
};

/* schema/key.h has the form of a key. Calls whose keys have the same root go one at a time. */
int call_set_key(struct call *call, const char *format, ...) PRINTF_LIKE(2);

/* A parameter of the call, or the default in its method's descriptor. */
static inline const char *call_string(const struct call *call, const char *name)
{
	return method_string(call->method, call->params, name);
}

static inline int64_t call_number(const struct call *call, const char *name)
{
	return method_number(call->method, call->params, name);
}

static inline bool call_boolean(const struct call *call, const char *name)
{
	return method_boolean(call->method, call->params, name);
}

/* A done_fn whose context is the call. */
void call_done(void *context, const struct error *error);

/* For the result of a function that was given call_done(). */
static inline int call_async(int result)
{
	return result < 0 ? result : CALL_ASYNC;
}

/* Takes over `result`, and returns 0. */
int call_return(struct call *call, json_t *result);

/* The rest is not for handlers. */

/* From now on `dry_run` takes the place of `run`. */
void calls_set_dry_run(void);
bool calls_are_dry_run(void);

/* NULL if there is no memory. `finished` is called once, and the call is freed after it. */
struct call *call_new(const struct registration *registration,
		      void (*finished)(struct call *call, int result), void *finished_context);

/* Calls `finished`, ahead of the call's end. */
void call_reply(struct call *call, int result);

/* Releases the call's locks, replies unless it has done so, and frees it. */
void call_finish(struct call *call, int result);

/*
 * Runs `function`, which may be NULL, and then `next_step` with its result. If `function` returns CALL_ASYNC,
 * call_done() calls `next_step` later.
 */
void call_run_step(struct call *call, call_fn *function, void (*next_step)(struct call *call, int result));

/* The handler's `run`, or under --check its `dry_run`. */
call_fn *call_run_function(const struct call *call);

/*
 * Notes that this pass of the control thread works on the call, so that jansson's failures in it count
 * against the call. call_run_step(), call_done() and call_return() do so.
 */
void call_mark_active(struct call *call);

/* Fails if jansson has run out of memory while the call was active, since its JSON may then lack a part. */
int call_check_memory(struct call *call);

/* Returns -ENOMEM in that case, since a missing part may have caused any other error; and otherwise `result`.
 */
int call_result_or_enomem(struct call *call, int result);

/* Rewrites call->error as SPDK's clients expect it, and returns the code for JSON-RPC. */
int call_format_error(struct call *call);

/* The oldest call but `own`, or NULL. */
const struct call *calls_find_other(const struct call *own);

/* Cancels the calls that only wait. `idle` runs once no call is left, never inside this function. */
void calls_drain(struct task *idle);
