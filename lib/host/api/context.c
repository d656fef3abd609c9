/* The public calls on contexts and regions, and the service thread. */
#include "host/api/context.h"

#include <signal.h>
#include <stdlib.h>

const char *heddle_version(void)
{
	return HEDDLE_BUILD_VERSION;
}

/* Sleeps for up to `timeout_ms`, and does what is due. Returns how long the next call may sleep. */
static int service(struct heddle_context *context, int timeout_ms)
{
	uint64_t due = NEVER;

	host_loop_begin_pass(&context->loop, timeout_ms);
	list_for_each_safe(struct heddle_controller, controller, &context->controllers, link)
		due = host_min(due, host_controller_service(controller));
	host_loop_run_deferred(&context->loop);
	pthread_cond_broadcast(&context->progress);
	pthread_mutex_unlock(&context->loop.lock);
	return host_timeout_ms(due, clock_now());
}

int heddle_context_service(struct heddle_context *context)
{
	return context->threaded ? HEDDLE_FOREVER : service(context, 0);
}

int heddle_context_fd(const struct heddle_context *context)
{
	return context->loop.epoll_fd;
}

void host_context_wait(struct heddle_context *context)
{
	if (context->threaded) {
		pthread_cond_wait(&context->progress, &context->loop.lock);
		return;
	}

	uint64_t due = NEVER;

	list_for_each(struct heddle_controller, controller, &context->controllers, link)
		due = host_min(due, host_subsystem_due(&controller->subsystem));
	pthread_mutex_unlock(&context->loop.lock);
	service(context, host_timeout_ms(due, clock_now()));
	pthread_mutex_lock(&context->loop.lock);
}

void host_wait_done(void *user, const struct heddle_error *error)
{
	struct host_wait *wait = user;
	struct heddle_context *context = wait->context;

	pthread_mutex_lock(&context->loop.lock);
	if (error)
		wait->error = *error;
	wait->done = true;
	pthread_cond_broadcast(&context->progress);
	pthread_mutex_unlock(&context->loop.lock);
}

int host_wait_for(struct host_wait *wait, struct heddle_error *error)
{
	pthread_mutex_lock(&wait->context->loop.lock);
	while (!wait->done)
		host_context_wait(wait->context);
	pthread_mutex_unlock(&wait->context->loop.lock);
	if (error && wait->error.code)
		*error = wait->error;
	return wait->error.code;
}

static void *service_thread(void *argument)
{
	struct heddle_context *context = argument;
	int timeout_ms = HEDDLE_FOREVER;
	bool stopping = false;

	pthread_setname_np(pthread_self(), "heddle");
	while (!stopping) {
		timeout_ms = service(context, timeout_ms);
		pthread_mutex_lock(&context->loop.lock);
		stopping = context->stopping;
		pthread_mutex_unlock(&context->loop.lock);
	}
	return NULL;
}

static int start_thread(struct heddle_context *context)
{
	pthread_attr_t attributes;
	sigset_t all;
	int result = pthread_attr_init(&attributes);

	if (result != 0)
		return -result;
	sigfillset(&all);
	result = pthread_attr_setsigmask_np(&attributes, &all);
	if (result == 0)
		result = pthread_create(&context->thread, &attributes, service_thread, context);
	pthread_attr_destroy(&attributes);
	return -result;
}

static void free_context(struct heddle_context *context)
{
	host_fence_table_destroy(&context->fences);
	host_memory_destroy(&context->memory);
	pthread_cond_destroy(&context->progress);
	host_loop_destroy(&context->loop);
	free(context);
}

int heddle_context_create(const struct heddle_context_options *options, struct heddle_context **context,
			  struct heddle_error *error)
{
	const uint32_t exposure = HEDDLE_CONTEXT_ISOLATE_TARGETS | HEDDLE_CONTEXT_TRUST_TARGETS;
	struct heddle_context_options known;
	int result = host_import_options(&known, sizeof(known), HOST_MIN_SIZE_CONTEXT_OPTIONS, options,
					 HEDDLE_CONTEXT_NO_THREAD | exposure, error);

	*context = NULL;
	if (result < 0)
		return result;

	struct heddle_context *new = calloc(1, sizeof(*new));

	if (!new)
		return host_fail(error, -ENOMEM, "no memory for a context");
	pthread_cond_init(&new->progress, NULL);
	list_init(&new->controllers);
	host_fence_table_init(&new->fences);
	host_memory_init(&new->memory);
	new->memory.isolates_targets = (known.flags & exposure) != HEDDLE_CONTEXT_TRUST_TARGETS;
	new->threaded = !(known.flags & HEDDLE_CONTEXT_NO_THREAD);
	result = host_loop_init(&new->loop);
	if (result == 0 && new->threaded)
		result = start_thread(new);
	if (result < 0) {
		free_context(new);
		return host_fail(error, result, "cannot make a context: %s", host_errno_text(result));
	}
	*context = new;
	return 0;
}

void heddle_context_destroy(struct heddle_context *context)
{
	if (!context)
		return;
	pthread_mutex_lock(&context->loop.lock);
	list_for_each(struct heddle_controller, controller, &context->controllers, link)
		host_controller_close(controller);
	while (!list_is_empty(&context->controllers))
		host_context_wait(context);
	context->stopping = true;
	host_loop_wake(&context->loop);
	pthread_mutex_unlock(&context->loop.lock);
	if (context->threaded)
		pthread_join(context->thread, NULL);
	free_context(context);
}

int heddle_region_register(struct heddle_context *context, void *address, size_t length,
			   struct heddle_region **region, struct heddle_error *error)
{
	struct error cause;

	*region = NULL;
	if (host_memory_register(&context->memory, address, length, region, &cause) < 0)
		return host_export_error(error, &cause);
	return 0;
}

void heddle_region_deregister(struct heddle_region *region)
{
	if (region)
		host_memory_deregister(region);
}
