/* The loop: one pass over messages, descriptors, pollers, timers, tasks and turns; and the way into sleep. */
#include "reactor/reactor.h"

#include <errno.h>
#include <limits.h>
#include <sched.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define MAILBOX_SLOTS 1024
#define KERNEL_CHECK_PERIOD (100 * MICROSECOND)

/* One word holds the time slept: as it is, or while asleep less the start of that sleep, and plus this. */
#define ASLEEP (UINT64_C(3) << 62)

/* Bounds, so that nothing that renews itself starves the rest. */
#define MESSAGES_PER_PASS 256
#define TASK_ROUNDS_PER_PASS 4

/*
 * After its first turn, a pass gives to turns this many times what it has spent on other work. So what goes
 * first waits little, and yet cannot take more than an eighth of the time, unless there is much of it.
 */
#define TURN_TIME_FACTOR 7
#define MOST_TURN_TIME (150 * MICROSECOND)

/* The kernel's struct epoll_params and its two requests, which older headers lack. */
struct busy_poll {
	uint32_t usecs;
	uint16_t budget;
	uint8_t is_preferred;
	uint8_t reserved;
};

#define SET_BUSY_POLL _IOW(0x8a, 1, struct busy_poll)
#define GET_BUSY_POLL _IOR(0x8a, 2, struct busy_poll)

/* The doorbell is edge-triggered, so its count need not be read. */
static void doorbell_rang(struct watch *watch, uint32_t events)
{
}

int reactor_init(struct reactor *reactor, uint64_t idle_spin, struct error *error)
{
	memset(reactor, 0, sizeof(*reactor));
	reactor->core = -1;
	reactor->thread = pthread_self();
	reactor->is_adaptive = idle_spin == REACTOR_ADAPTIVE_SPIN;
	reactor->spin_limit = reactor->is_adaptive ? IDLE_SPIN_DEFAULT : idle_spin;
	reactor->started = reactor->now = clock_now();
	list_init(&reactor->tasks);
	list_init(&reactor->late_tasks);
	list_init(&reactor->turns);
	list_init(&reactor->pollers);
	reactor->doorbell = (struct watch){ .ready = doorbell_rang, .fd = -1 };

	reactor->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
	if (reactor->epoll_fd >= 0)
		reactor->doorbell.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

	int result = reactor->doorbell.fd < 0 ? -errno : 0;

	if (result == 0)
		result = reactor_watch(reactor, &reactor->doorbell, EPOLLIN | EPOLLET);
	if (result == 0)
		result = mailbox_init(&reactor->mailbox, MAILBOX_SLOTS);
	if (result == 0)
		return 0;
	reactor_destroy(reactor);
	return error_set_errno(error, result, "cannot make an event loop");
}

void reactor_destroy(struct reactor *reactor)
{
	mailbox_destroy(&reactor->mailbox);
	if (reactor->doorbell.fd >= 0)
		close(reactor->doorbell.fd);
	if (reactor->epoll_fd >= 0)
		close(reactor->epoll_fd);
}

void reactor_send(struct reactor *reactor, struct message *message, void (*run)(struct message *message))
{
	message->run = run;
	mailbox_put(&reactor->mailbox, message);

	/* Pairs with the fence in sleep_until_work(): it sees the message, or we see that it sleeps. */
	atomic_thread_fence(memory_order_seq_cst);
	if (reactor->sleeping && atomic_exchange(&reactor->sleeping, false))
		eventfd_write(reactor->doorbell.fd, 1);
}

void reactor_start_timer(struct reactor *reactor, struct timer *timer, uint64_t delay,
			 void (*expired)(struct timer *timer))
{
	timer_stop(timer);
	timer->expired = expired;
	/* At least 1, so that a timer that restarts itself waits for the next pass. */
	timer->deadline = delay < NEVER - reactor->now ? reactor->now + MAX(delay, 1) : NEVER;
	timer_heap_insert(&reactor->timers, timer);
}

static int control_watch(struct reactor *reactor, int operation, struct watch *watch, uint32_t events)
{
	struct epoll_event event = { .events = events, .data.ptr = watch };

	return epoll_ctl(reactor->epoll_fd, operation, watch->fd, &event) < 0 ? -errno : 0;
}

int reactor_watch(struct reactor *reactor, struct watch *watch, uint32_t events)
{
	int result = control_watch(reactor, EPOLL_CTL_ADD, watch, events);

	if (result == 0)
		reactor->io_watches += watch->carries_io;
	return result;
}

int reactor_change_watch(struct reactor *reactor, struct watch *watch, uint32_t events)
{
	return control_watch(reactor, EPOLL_CTL_MOD, watch, events);
}

void reactor_unwatch(struct reactor *reactor, struct watch *watch)
{
	if (control_watch(reactor, EPOLL_CTL_DEL, watch, 0) == 0)
		reactor->io_watches -= watch->carries_io;
	for (int i = 0; i < reactor->event_count; i++) {
		if (reactor->events[i].data.ptr == watch)
			reactor->events[i].data.ptr = NULL;
	}
}

void reactor_add_poller(struct reactor *reactor, struct reactor_poller *poller)
{
	list_append(&reactor->pollers, &poller->link);
}

void reactor_remove_poller(struct reactor *reactor, struct reactor_poller *poller)
{
	if (reactor->next_poller == &poller->link)
		reactor->next_poller = poller->link.next;
	list_remove(&poller->link);
}

static bool run_messages(struct reactor *reactor)
{
	struct message *message;
	unsigned int count = 0;

	while (count < MESSAGES_PER_PASS && (message = mailbox_take(&reactor->mailbox))) {
		message->run(message);
		count++;
	}
	return count > 0;
}

static bool run_watches(struct reactor *reactor)
{
	if (reactor->event_count <= 0) {
		if (reactor->io_watches == 0 && reactor->now < reactor->next_kernel_check)
			return false;
		reactor->event_count = epoll_wait(reactor->epoll_fd, reactor->events, REACTOR_EVENTS, 0);
	}
	reactor->next_kernel_check = reactor->now + KERNEL_CHECK_PERIOD;
	reactor->last_event_count = reactor->event_count;

	bool worked = reactor->event_count > 0;

	for (int i = 0; i < reactor->event_count; i++) {
		struct watch *watch = reactor->events[i].data.ptr;

		if (watch)
			watch->ready(watch, reactor->events[i].events);
	}
	reactor->event_count = 0;
	return worked;
}

static struct reactor_poller *take_next_poller(struct reactor *reactor)
{
	struct list *link = reactor->next_poller;

	if (link == &reactor->pollers)
		return NULL;
	reactor->next_poller = link->next;
	return container_of(link, struct reactor_poller, link);
}

static bool run_pollers(struct reactor *reactor)
{
	bool worked = false;

	reactor->next_poller = reactor->pollers.next;
	for (struct reactor_poller *poller; (poller = take_next_poller(reactor));)
		worked |= poller->poll(poller);
	return worked;
}

static bool arm_pollers(struct reactor *reactor)
{
	reactor->next_poller = reactor->pollers.next;
	for (struct reactor_poller *poller; (poller = take_next_poller(reactor));) {
		if (!poller->arm(poller))
			return false;
	}
	return true;
}

static bool run_timers(struct reactor *reactor)
{
	struct timer *timer;
	bool worked = false;

	while ((timer = reactor->timers.earliest) && timer->deadline <= reactor->now) {
		timer_stop(timer);
		timer->expired(timer);
		worked = true;
	}
	return worked;
}

static bool run_tasks(struct reactor *reactor)
{
	unsigned int round = 0;

	/* Otherwise what begins and ends within one pass would seem to take no time. */
	if (!list_is_empty(&reactor->tasks))
		reactor->now = clock_now();
	for (; round < TASK_ROUNDS_PER_PASS && !list_is_empty(&reactor->tasks); round++) {
		struct list due;

		list_init(&due);
		list_append_all(&due, &reactor->tasks);
		for (struct task *task; (task = list_pop(&due, struct task, link));)
			task->run(task);
	}
	for (struct task *task; (task = list_pop(&reactor->late_tasks, struct task, link));)
		task->run(task);
	return round > 0;
}

static bool run_turns(struct reactor *reactor, uint64_t pass_start)
{
	if (list_is_empty(&reactor->turns))
		return false;
	reactor->now = clock_now();

	uint64_t end = reactor->now + MIN(TURN_TIME_FACTOR * (reactor->now - pass_start), MOST_TURN_TIME);

	for (struct task *turn; (turn = list_pop(&reactor->turns, struct task, link));) {
		reactor->turn = turn;
		reactor->turn_bytes = 0;
		turn->run(turn);
		run_tasks(reactor);
		if (list_is_empty(&reactor->turns) || (reactor->now = clock_now()) >= end)
			break;
	}
	reactor->turn = NULL;
	return true;
}

/* Returns whether there was work. */
static bool run_pass(struct reactor *reactor)
{
	uint64_t start = reactor->now;

	reactor->turn_bytes = 0;

	bool worked = run_messages(reactor);

	worked |= run_watches(reactor);
	worked |= run_pollers(reactor);
	worked |= run_timers(reactor);
	worked |= run_tasks(reactor);
	worked |= run_turns(reactor, start);
	return worked;
}

static uint64_t next_deadline(const struct reactor *reactor)
{
	return reactor->timers.earliest ? reactor->timers.earliest->deadline : NEVER;
}

static void note_sleep(struct reactor *reactor)
{
	counter_add(&reactor->sleeps, 1);
	counter_add(&reactor->sleep_mark, ASLEEP - reactor->now);
}

static void note_waking(struct reactor *reactor)
{
	reactor->now = clock_now();
	counter_add(&reactor->sleep_mark, reactor->now - ASLEEP);
}

static int wait_for_events(struct reactor *reactor)
{
	uint64_t deadline = next_deadline(reactor);

	if (deadline == NEVER)
		return epoll_wait(reactor->epoll_fd, reactor->events, REACTOR_EVENTS, -1);

	uint64_t delay = deadline - MIN(reactor->now, deadline);
	struct timespec timeout = { (time_t)(delay / SECOND), (long)(delay % SECOND) };
	int count = epoll_pwait2(reactor->epoll_fd, reactor->events, REACTOR_EVENTS, &timeout, NULL);

	/* Kernels before 5.11, and some system call filters, know only milliseconds. */
	if (count < 0 && errno != EINTR)
		count = epoll_wait(reactor->epoll_fd, reactor->events, REACTOR_EVENTS,
				   (int)MIN(DIV_ROUND_UP(delay, MILLISECOND), INT_MAX));
	return count;
}

/* Returns true, without having slept, if the last look found work. */
static bool sleep_until_work(struct reactor *reactor)
{
	if (!arm_pollers(reactor))
		return false;
	reactor->sleeping = true;
	atomic_thread_fence(memory_order_seq_cst);

	bool worked = run_messages(reactor) || run_pollers(reactor) || !list_is_empty(&reactor->tasks) ||
		      !list_is_empty(&reactor->late_tasks);

	if (!worked) {
		note_sleep(reactor);
		reactor->event_count = wait_for_events(reactor);
		note_waking(reactor);
	}
	atomic_store_explicit(&reactor->sleeping, false, memory_order_relaxed);
	return worked;
}

/* What this reactor waits for may need its core: a disk's worker, the kernel's threads, or a local host. */
static void yield_core(struct reactor *reactor)
{
	uint64_t before = reactor->now;

	sched_yield();
	reactor->now = clock_now();
	counter_add(&reactor->spin_time, reactor->now - before);
	idle_spin_yielded(&reactor->idle_spin, reactor->now - before, reactor->now);
}

/* After a pass without work. Returns whether it has come upon some. */
static bool idle(struct reactor *reactor, uint64_t idle_time)
{
	bool expects_io =
		reactor->is_adaptive &&
		idle_spin_expects_io(&reactor->idle_spin, counter_get(&reactor->completed_io), reactor->now);

	/* A backend's I/O may be with a worker on this core. */
	if (idle_time < reactor->spin_limit && !(expects_io && reactor->idle_spin.in_backends > 0))
		return false;
	if (!expects_io)
		return sleep_until_work(reactor);
	yield_core(reactor);
	return false;
}

void reactor_run(struct reactor *reactor)
{
	uint64_t last_work = reactor->now = clock_now();

	reactor->thread = pthread_self();
	reactor->thread_id = gettid();
	while (!reactor->quitting) {
		uint64_t start = reactor->now;
		bool worked = run_pass(reactor);

		reactor->now = clock_now();
		counter_add(worked ? &reactor->busy_time : &reactor->spin_time, reactor->now - start);
		if (worked || idle(reactor, reactor->now - last_work))
			last_work = reactor->now;
	}
	reactor->quitting = false;
}

uint64_t reactor_sleep_time(const struct reactor *reactor)
{
	uint64_t mark = counter_get(&reactor->sleep_mark);

	return mark > INT64_MAX ? mark - ASLEEP + clock_now() : mark;
}

int reactor_set_busy_poll(struct reactor *reactor, uint32_t usecs, uint16_t budget, bool is_preferred)
{
	struct busy_poll setting = { usecs, budget, is_preferred, 0 };

	return ioctl(reactor->epoll_fd, SET_BUSY_POLL, &setting) < 0 ? -errno : 0;
}

uint32_t reactor_busy_poll(const struct reactor *reactor)
{
	struct busy_poll setting = { 0 };

	return ioctl(reactor->epoll_fd, GET_BUSY_POLL, &setting) < 0 ? 0 : setting.usecs;
}

void reactor_quit(struct reactor *reactor)
{
	reactor->quitting = true;
}
