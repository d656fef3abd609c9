/*
 * An event loop that polls under load and sleeps when idle. Each core has one, and the control thread has
 * one that never spins. Only reactor_send() may be called on another thread than the reactor's own.
 */
#pragma once

#include <pthread.h>
#include <sys/epoll.h>

#include "reactor/idle_spin.h"
#include "reactor/mailbox.h"
#include "reactor/timer.h"
#include "util/assert.h"
#include "util/clock.h"
#include "util/counter.h"
#include "util/error.h"

#define REACTOR_EVENTS 32

/* An idle spin that is longer while I/O is expected: see idle_spin.h. */
#define REACTOR_ADAPTIVE_SPIN (NEVER - 1)

/* Work for the end of this loop pass: completions, batched sends, frees. A zeroed task is not queued. */
struct task {
	void (*run)(struct task *task);
	struct list link;
};

/* A file descriptor. `ready` gets epoll's event bits. */
struct watch {
	void (*ready)(struct watch *watch, uint32_t events);
	int fd;
	bool carries_io; /* While a reactor has none such, it asks the kernel only every 100 microseconds. */
};

/* Something in memory that is polled on every pass, such as a completion queue. */
struct reactor_poller {
	/* Returns whether it found work. */
	bool (*poll)(struct reactor_poller *poller);
	/*
	 * Makes the next event wake the reactor through a watch; one more poll follows. Returns false if it
	 * cannot, which keeps the reactor awake.
	 */
	bool (*arm)(struct reactor_poller *poller);
	struct list link;
};

struct reactor {
	/* Any thread may read these. */
	unsigned int index; /* Among the pinned reactors. The control thread's is their count. */
	int core;	    /* -1 for the control thread. */
	int numa_node;
	atomic_int thread_id;
	pthread_t thread; /* The one that runs it, or has made it. */
	uint64_t started;
	struct counter busy_time;  /* Nanoseconds in passes that found work. */
	struct counter spin_time;  /* In passes that found none. */
	struct counter sleep_mark; /* For reactor_sleep_time(). */
	struct counter sleeps;
	struct counter completed_io; /* Its user counts these. */

	/* Its own thread may read this: the time at the start of the pass, or of its tasks. */
	uint64_t now;

	uint64_t spin_limit;
	bool is_adaptive;
	struct idle_spin idle_spin; /* Backends report their I/O here. */
	uint64_t next_kernel_check;
	unsigned int io_watches;
	bool quitting;
	int epoll_fd;
	int event_count;
	int last_event_count; /* Of the latest look at the descriptors. */
	struct epoll_event events[REACTOR_EVENTS];
	struct list tasks;
	struct list late_tasks;
	struct list turns;	 /* struct task */
	const struct task *turn; /* The one that runs, or whose tasks do. */
	uint64_t turn_bytes;	 /* Moved in that turn, or else in this pass. Its user counts these. */
	struct list pollers;
	struct list *next_poller;
	struct timer_heap timers;

	/* Senders read and write these. */
	_Alignas(CACHE_LINE) atomic_bool sleeping;
	struct watch doorbell;
	struct mailbox mailbox;
};

/* It spins for `idle_spin` nanoseconds without work before it sleeps; with NEVER it does not sleep. */
int reactor_init(struct reactor *reactor, uint64_t idle_spin, struct error *error);
void reactor_destroy(struct reactor *reactor);

/* Runs until reactor_quit(). It may be run again. */
void reactor_run(struct reactor *reactor);
void reactor_quit(struct reactor *reactor);

/* Any thread. Calls `run` on the reactor, never inside this call. One sender's messages keep their order. */
void reactor_send(struct reactor *reactor, struct message *message, void (*run)(struct message *message));

/* Any thread. The nanoseconds that it has slept, with the sleep that it is in. */
uint64_t reactor_sleep_time(const struct reactor *reactor);

/*
 * Any thread. Before it sleeps, the kernel polls the NIC's queue of the last active socket for `usecs`.
 * Returns 0 or a negative errno; kernels before 6.9 do not have this.
 */
int reactor_set_busy_poll(struct reactor *reactor, uint32_t usecs, uint16_t budget, bool is_preferred);

/* Any thread. The microseconds, as the kernel has them. */
uint32_t reactor_busy_poll(const struct reactor *reactor);

/* For assertions. */
static inline bool on_reactor(const struct reactor *reactor)
{
	return pthread_equal(reactor->thread, pthread_self());
}

/* A task that is already queued stays where it is. */
static inline void reactor_defer(struct reactor *reactor, struct task *task)
{
	debug_assert(on_reactor(reactor));
	if (!list_is_linked(&task->link))
		list_append(&reactor->tasks, &task->link);
}

/* The same, but it runs after the other tasks, and so after their sends. It must not defer anything late. */
static inline void reactor_defer_late(struct reactor *reactor, struct task *task)
{
	debug_assert(on_reactor(reactor));
	if (!list_is_linked(&task->link))
		list_append(&reactor->late_tasks, &task->link);
}

/*
 * For bulk work, in steps that its user bounds. Turns run in order at the end of a pass, each followed by
 * its tasks. Those that do not fit a short time wait for the next pass, so all other work goes first.
 */
static inline void reactor_request_turn(struct reactor *reactor, struct task *turn)
{
	debug_assert(on_reactor(reactor));
	if (!list_is_linked(&turn->link))
		list_append(&reactor->turns, &turn->link);
}

static inline void task_cancel(struct task *task)
{
	list_remove_if_linked(&task->link);
}

/* Calls `expired` once, `delay` nanoseconds after `now`. A running timer is moved. */
void reactor_start_timer(struct reactor *reactor, struct timer *timer, uint64_t delay,
			 void (*expired)(struct timer *timer));

/* These return 0 or a negative errno. After reactor_unwatch() no call of `ready` follows. */
int reactor_watch(struct reactor *reactor, struct watch *watch, uint32_t events);
int reactor_change_watch(struct reactor *reactor, struct watch *watch, uint32_t events);
void reactor_unwatch(struct reactor *reactor, struct watch *watch);

/* A poller may be removed at any time, also inside a poll. */
void reactor_add_poller(struct reactor *reactor, struct reactor_poller *poller);
void reactor_remove_poller(struct reactor *reactor, struct reactor_poller *poller);
