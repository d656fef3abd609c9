/* A call's steps, its end, and how it notices that jansson has run out of memory. */
#include "control/call.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "control/dependency.h"
#include "reactor/runtime.h"
#include "schema/json_memory.h"

static struct list calls = LIST_INITIALIZER(calls);
static struct task *when_idle;
static bool is_dry_run;
static uint64_t pass;

/* Runs between the control thread's handlers. A failed allocation counts only against calls that ran. */
static bool end_pass(struct reactor_poller *poller)
{
	static unsigned int seen;

	if (seen != json_memory_failures()) {
		seen = json_memory_failures();
		list_for_each(struct call, call, &calls, link) {
			call->is_out_of_memory |=
				call->last_pass == pass && call->allocation_failures != seen;
			call->allocation_failures = seen;
		}
	}
	pass++;
	return false;
}

static bool allow_sleep(struct reactor_poller *poller)
{
	return true;
}

/* Polled while there are calls. */
static struct reactor_poller passes = { .poll = end_pass, .arm = allow_sleep };

void call_mark_active(struct call *call)
{
	call->last_pass = pass;
}

int call_check_memory(struct call *call)
{
	call_mark_active(call);
	if (!call->is_out_of_memory && call->allocation_failures == json_memory_failures())
		return 0;
	return error_set_errno(&call->error, -ENOMEM, "%s", call->method->name);
}

int call_result_or_enomem(struct call *call, int result)
{
	return call_check_memory(call) < 0 ? -ENOMEM : result;
}

void calls_set_dry_run(void)
{
	is_dry_run = true;
}

bool calls_are_dry_run(void)
{
	return is_dry_run;
}

call_fn *call_run_function(const struct call *call)
{
	return is_dry_run ? call->handler->dry_run : call->handler->run;
}

struct call *call_new(const struct registration *registration,
		      void (*finished)(struct call *call, int result), void *finished_context)
{
	assert(on_control_thread());

	struct call *call = calloc(1, sizeof(*call));

	if (!call)
		return NULL;
	call->method = registration->method;
	call->handler = registration->handler;
	call->allocation_failures = json_memory_failures();
	call->finished = finished;
	call->finished_context = finished_context;
	call_mark_active(call);
	if (list_is_empty(&calls))
		reactor_add_poller(runtime_control(), &passes);
	list_append(&calls, &call->link);
	return call;
}

const struct call *calls_find_other(const struct call *own)
{
	list_for_each(struct call, call, &calls, link) {
		if (call != own && !call->outlasts_stop)
			return call;
	}
	return NULL;
}

static void report_if_idle(void)
{
	if (!when_idle || calls_find_other(NULL))
		return;
	reactor_defer(runtime_control(), when_idle);
	when_idle = NULL;
}

void call_reply(struct call *call, int result)
{
	assert(result <= 0 && !call->has_replied);
	call->has_replied = true;
	call->finished(call, result);
}

void call_finish(struct call *call, int result)
{
	assert(on_control_thread());
	assert(list_is_linked(&call->link) && !list_is_linked(&call->wait_link));
	timer_stop(&call->timer);
	lock_set_release(&call->locks);
	list_remove(&call->link);
	if (list_is_empty(&calls))
		reactor_remove_poller(runtime_control(), &passes);
	if (!call->has_replied)
		call_reply(call, result);
	json_decref(call->params);
	json_decref(call->saved);
	json_decref(call->result);
	json_decref(call->changes);
	json_decref(call->claimed);
	dependencies_free(call->dependencies);
	free(call);
	report_if_idle();
}

void calls_drain(struct task *idle)
{
	when_idle = idle;
	list_for_each_safe(struct call, call, &calls, link) {
		if (call->cancel)
			call->cancel(call);
	}
	report_if_idle();
}

static void finish_step(struct call *call, int result)
{
	void (*next_step)(struct call * call, int result) = call->next_step;

	assert(next_step);
	call->next_step = NULL;
	next_step(call, result);
}

void call_run_step(struct call *call, call_fn *function, void (*next_step)(struct call *call, int result))
{
	assert(!call->next_step);
	call->next_step = next_step;
	call_mark_active(call);

	int result = function ? function(call) : 0;

	if (result != CALL_ASYNC)
		finish_step(call, result);
}

void call_done(void *context, const struct error *error)
{
	struct call *call = context;

	assert(on_control_thread());
	if (error && error != &call->error)
		call->error = *error;
	call->cancel = NULL;
	call_mark_active(call);
	finish_step(call, error ? error->code : 0);
}

int call_return(struct call *call, json_t *result)
{
	call_mark_active(call);
	json_decref(call->result);
	call->result = result;
	return 0;
}

int call_set_key(struct call *call, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	int length = vsnprintf(call->key, sizeof(call->key), format, arguments);
	va_end(arguments);
	return length < KEY_SIZE ? 0 : error_set(&call->error, -EINVAL, "a name is far too long");
}

int call_format_error(struct call *call)
{
	int code = call->rpc_error_code ? call->rpc_error_code : call->handler->code;
	const char *spdk_message = call->rpc_error_code ? call->spdk_message : call->handler->spdk_message;

	/* Running out of memory is not an invalid parameter, so every method reports that errno. */
	if (!code || call->error.code == -ENOMEM) {
		code = call->error.code;
		spdk_message = strerror(-code);
	}
	if (spdk_message && !strstr(call->error.message, spdk_message))
		error_prefix(&call->error, "%s", spdk_message);
	return code;
}
