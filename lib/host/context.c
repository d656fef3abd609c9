/* The context and its service loop. */
#include "host/context.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "host/controller.h"
#include "host/saved_fence.h"

const char *heddle_version(void)
{
	return HEDDLE_BUILD_VERSION;
}

void host_context_wake(struct heddle_context *context)
{
	eventfd_write(context->wake_fd, 1);
}

void host_context_post(struct heddle_context *context, struct host_work *work)
{
	list_remove_if_linked(&work->link);
	list_append(&context->deferred, &work->link);
}

static void run_deferred(struct heddle_context *context)
{
	struct host_work *work;

	while ((work = list_pop(&context->deferred, struct host_work, link))) {
		pthread_mutex_unlock(&context->lock);
		work->run(work);
		pthread_mutex_lock(&context->lock);
	}
}

/* Sleeps for up to `timeout_ms`, and does what is due. Returns how long the next call may sleep. */
static int service(struct heddle_context *context, int timeout_ms)
{
	struct epoll_event events[64];
	int count = epoll_wait(context->epoll_fd, events, ARRAY_SIZE(events), timeout_ms);
	uint64_t due = NEVER;
	eventfd_t wakes;

	pthread_mutex_lock(&context->lock);
	context->now = clock_now();
	for (int i = 0; i < count; i++) {
		struct host_path *path = events[i].data.ptr;

		if (path)
			path->due = 0;
		else
			eventfd_read(context->wake_fd, &wakes);
	}
	list_for_each_safe(struct heddle_controller, controller, &context->controllers, link)
		due = host_min(due, host_controller_service(controller));
	run_deferred(context);
	pthread_cond_broadcast(&context->progress);
	pthread_mutex_unlock(&context->lock);
	return host_timeout_ms(due, clock_now());
}

int heddle_context_service(struct heddle_context *context)
{
	return context->threaded ? HEDDLE_FOREVER : service(context, 0);
}

int heddle_context_fd(const struct heddle_context *context)
{
	return context->epoll_fd;
}

void host_context_wait(struct heddle_context *context)
{
	if (context->threaded) {
		pthread_cond_wait(&context->progress, &context->lock);
		return;
	}

	uint64_t due = NEVER;

	list_for_each(struct heddle_controller, controller, &context->controllers, link)
		due = host_min(due, host_controller_due(controller));
	pthread_mutex_unlock(&context->lock);
	service(context, host_timeout_ms(due, clock_now()));
	pthread_mutex_lock(&context->lock);
}

static void *service_thread(void *argument)
{
	struct heddle_context *context = argument;
	int timeout_ms = HEDDLE_FOREVER;
	bool stopping = false;

	pthread_setname_np(pthread_self(), "heddle");
	while (!stopping) {
		timeout_ms = service(context, timeout_ms);
		pthread_mutex_lock(&context->lock);
		stopping = context->stopping;
		pthread_mutex_unlock(&context->lock);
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
	host_fences_expire(context, NEVER);
	host_memory_destroy(&context->memory);
	host_close_wakeable(context->epoll_fd, context->wake_fd);
	pthread_cond_destroy(&context->progress);
	pthread_mutex_destroy(&context->lock);
	free(context);
}

int heddle_context_create(const struct heddle_context_options *options, struct heddle_context **context,
			  struct heddle_error *error)
{
	struct heddle_context_options known;
	int result = host_import_options(&known, sizeof(known), HOST_LEAST_CONTEXT_OPTIONS, options,
					 HEDDLE_CONTEXT_NO_THREAD | HEDDLE_CONTEXT_ISOLATE_TARGETS, error);

	*context = NULL;
	if (result < 0)
		return result;

	struct heddle_context *new = calloc(1, sizeof(*new));

	if (!new)
		return host_fail(error, -ENOMEM, "no memory for a context");
	pthread_mutex_init(&new->lock, NULL);
	pthread_cond_init(&new->progress, NULL);
	list_init(&new->controllers);
	list_init(&new->deferred);
	list_init(&new->saved_fences);
	host_memory_init(&new->memory);
	new->memory.isolates_targets = known.flags &HEDDLE_CONTEXT_ISOLATE_TARGETS;
	new->threaded = !(known.flags & HEDDLE_CONTEXT_NO_THREAD);
	result = host_open_wakeable(&new->epoll_fd, &new->wake_fd);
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
	pthread_mutex_lock(&context->lock);
	list_for_each(struct heddle_controller, controller, &context->controllers, link)
		host_controller_close(controller);
	while (!list_is_empty(&context->controllers))
		host_context_wait(context);
	context->stopping = true;
	host_context_wake(context);
	pthread_mutex_unlock(&context->lock);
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

static void run_operation(struct host_work *work)
{
	struct host_operation *operation = container_of(work, struct host_operation, work);

	if (operation->done)
		operation->done(operation->user, operation->error.code ? &operation->error : NULL);
	free(operation);
}

struct host_operation *host_operation_create(heddle_done_fn *done, void *user)
{
	struct host_operation *operation = malloc(sizeof(*operation));

	if (operation)
		*operation = (struct host_operation){ .work.run = run_operation, .done = done, .user = user };
	return operation;
}

void host_operation_end(struct heddle_context *context, struct host_operation *operation,
			const struct error *error)
{
	if (error)
		host_export_error(&operation->error, error);
	host_context_post(context, &operation->work);
}

void host_wait_done(void *user, const struct heddle_error *error)
{
	struct host_wait *wait = user;
	struct heddle_context *context = wait->context;

	pthread_mutex_lock(&context->lock);
	if (error)
		wait->error = *error;
	wait->done = true;
	pthread_cond_broadcast(&context->progress);
	pthread_mutex_unlock(&context->lock);
}

int host_wait_for(struct host_wait *wait, struct heddle_error *error)
{
	pthread_mutex_lock(&wait->context->lock);
	while (!wait->done)
		host_context_wait(wait->context);
	pthread_mutex_unlock(&wait->context->lock);
	if (error && wait->error.code)
		*error = wait->error;
	return wait->error.code;
}
