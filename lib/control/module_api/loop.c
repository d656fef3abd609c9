/* Timers, descriptors, workers and the log, for loaded modules. A struct heddle_loop is a reactor. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include <heddle/module.h>

#include "bdev/module.h"
#include "reactor/runtime.h"
#include "reactor/worker.h"
#include "util/log.h"

_Static_assert((int)HEDDLE_LOG_ERROR == LOG_LEVEL_ERROR && (int)HEDDLE_LOG_DEBUG == LOG_LEVEL_DEBUG,
	       "levels are passed on as they are");

struct callback {
	struct reactor *reactor;
	void (*function)(void *user);
	void *user;
};

struct heddle_timer {
	struct timer timer;
	struct callback callback;
};

struct heddle_watch {
	struct watch watch;
	struct callback callback;
};

struct module_work {
	struct work work;
	void (*run)(void *user);
	struct callback callback;
};

struct heddle_loop *heddle_control_loop(void)
{
	return (struct heddle_loop *)runtime_control();
}

int heddle_timer_create(struct heddle_loop *loop, void (*expired)(void *user), void *user,
			struct heddle_timer **timer)
{
	*timer = calloc(1, sizeof(**timer));
	if (!*timer)
		return -ENOMEM;
	(*timer)->callback = (struct callback){ (struct reactor *)loop, expired, user };
	return 0;
}

static void timer_expired(struct timer *timer)
{
	const struct callback *callback = &container_of(timer, struct heddle_timer, timer)->callback;

	callback->function(callback->user);
}

void heddle_timer_start(struct heddle_timer *timer, uint64_t nanoseconds)
{
	if (nanoseconds == NEVER)
		timer_stop(&timer->timer);
	else
		reactor_start_timer(timer->callback.reactor, &timer->timer, nanoseconds, timer_expired);
}

void heddle_timer_destroy(struct heddle_timer *timer)
{
	if (timer)
		timer_stop(&timer->timer);
	free(timer);
}

static void watch_ready(struct watch *watch, uint32_t events)
{
	const struct callback *callback = &container_of(watch, struct heddle_watch, watch)->callback;

	callback->function(callback->user);
}

int heddle_watch_create(struct heddle_loop *loop, int fd, void (*readable)(void *user), void *user,
			struct heddle_watch **watch)
{
	struct heddle_watch *own = malloc(sizeof(*own));

	*watch = NULL;
	if (!own)
		return -ENOMEM;
	own->watch = (struct watch){ .ready = watch_ready, .fd = fd, .carries_io = true };
	own->callback = (struct callback){ (struct reactor *)loop, readable, user };

	int result = reactor_watch(own->callback.reactor, &own->watch, EPOLLIN);

	if (result < 0)
		free(own);
	else
		*watch = own;
	return result;
}

void heddle_watch_destroy(struct heddle_watch *watch)
{
	if (watch)
		reactor_unwatch(watch->callback.reactor, &watch->watch);
	free(watch);
}

static void run_work(struct work *work)
{
	const struct module_work *own = container_of(work, struct module_work, work);

	own->run(own->callback.user);
}

static void finish_work(struct work *work)
{
	struct module_work *own = container_of(work, struct module_work, work);

	if (own->callback.function)
		own->callback.function(own->callback.user);
	if (own->callback.reactor == runtime_control())
		bdev_work_end();
	free(own);
}

int heddle_work_submit(struct heddle_loop *loop, void (*run)(void *user), void (*done)(void *user),
		       void *user)
{
	struct module_work *own = malloc(sizeof(*own));

	if (!own)
		return -ENOMEM;
	*own = (struct module_work){ .run = run, .callback = { (struct reactor *)loop, done, user } };
	if (own->callback.reactor == runtime_control())
		bdev_work_begin();
	work_submit(own->callback.reactor, &own->work, run_work, finish_work);
	return 0;
}

void heddle_log(enum heddle_log_level level, const char *format, ...)
{
	char line[ERROR_MESSAGE_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	log_write((enum log_level)MIN((unsigned int)level, LOG_LEVEL_DEBUG), "%s", line);
}
