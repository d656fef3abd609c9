/* Timers, mailboxes, sleep and wake, for_each_reactor() and workers, on real threads. */
#include "unit.h"

#include <stdlib.h>
#include <unistd.h>

#include "reactor/runtime.h"
#include "reactor/worker.h"

static void the_heap_always_offers_the_earliest_running_timer(void **state)
{
	struct timer timers[64] = { 0 };
	struct timer_heap heap = { 0 };
	uint64_t seed = 1;

	for (int step = 0; step < 100000; step++) {
		struct timer *timer = &timers[random_below(&seed, ARRAY_SIZE(timers))];
		uint64_t earliest = NEVER;

		timer_stop(heap.earliest && step % 4 == 0 ? heap.earliest : timer);
		if (!timer_is_running(timer) && step % 3 != 0) {
			timer->deadline = random_below(&seed, 1000);
			timer_heap_insert(&heap, timer);
		}
		for (size_t i = 0; i < ARRAY_SIZE(timers); i++) {
			if (timer_is_running(&timers[i]))
				earliest = MIN(earliest, timers[i].deadline);
		}
		assert_int_equal(heap.earliest ? heap.earliest->deadline : NEVER, earliest);
	}
}

#define SENDERS 3
#define LETTERS 20000

static struct mailbox small_mailbox;
static struct message letters[SENDERS][LETTERS];

static void *send_letters(void *row)
{
	for (int i = 0; i < LETTERS; i++)
		mailbox_put(&small_mailbox, (struct message *)row + i);
	return NULL;
}

static void an_overflowing_mailbox_keeps_each_senders_order(void **state)
{
	pthread_t threads[SENDERS];
	size_t expected[SENDERS] = { 0 };

	assert_int_equal(mailbox_init(&small_mailbox, 8), 0);
	for (int i = 0; i < SENDERS; i++)
		assert_int_equal(pthread_create(&threads[i], NULL, send_letters, letters[i]), 0);
	for (int taken = 0; taken < SENDERS * LETTERS;) {
		struct message *message = mailbox_take(&small_mailbox);

		if (!message) {
			sched_yield();
			continue;
		}
		size_t number = (size_t)(message - (struct message *)letters);

		assert_int_equal(number % LETTERS, expected[number / LETTERS]++);
		taken++;
	}
	for (int i = 0; i < SENDERS; i++)
		pthread_join(threads[i], NULL);
	assert_null(mailbox_take(&small_mailbox));
	mailbox_destroy(&small_mailbox);
}

/* With no idle spin every hop races with a reactor on its way to sleep. */
static int start_runtime(void **state)
{
	struct runtime_options options = { .idle_spin = 0 };
	struct error error;

	sched_getaffinity(0, sizeof(options.cores), &options.cores);
	return runtime_start(&options, &error);
}

static int stop_runtime(void **state)
{
	runtime_stop();
	return 0;
}

static unsigned int laps;
static unsigned int pinned_visits;

static void count_visit(struct reactor_iter *iter, struct reactor *reactor)
{
	pinned_visits += sched_getcpu() == reactor->core;
	for_each_reactor_continue(iter);
}

static void next_lap(struct reactor_iter *iter)
{
	if (++laps < 2000)
		for_each_reactor(iter, count_visit, runtime_control(), next_lap);
	else
		reactor_quit(runtime_control());
}

static void for_each_reactor_wakes_every_sleeping_reactor_on_its_core(void **state)
{
	struct reactor_iter iter;

	for_each_reactor(&iter, count_visit, runtime_control(), next_lap);
	reactor_run(runtime_control());
	assert_int_equal(pinned_visits, laps * runtime_reactor_count());
	assert_true(counter_get(&runtime_reactor(0)->sleeps) > 0);
}

struct job {
	struct work work;
	pid_t ran_on;
};

static unsigned int jobs_left;

static void run_job(struct work *work)
{
	container_of(work, struct job, work)->ran_on = gettid();
}

static void finish_job(struct work *work)
{
	assert_int_equal(gettid(), getpid());
	assert_int_not_equal(container_of(work, struct job, work)->ran_on, getpid());
	assert_int_not_equal(container_of(work, struct job, work)->ran_on, 0);
	if (--jobs_left == 0)
		reactor_quit(runtime_control());
}

static void more_work_than_the_ring_holds_runs_elsewhere_and_returns(void **state)
{
	const unsigned int count = 20000;
	struct job *jobs = calloc(count, sizeof(*jobs));

	jobs_left = count;
	for (unsigned int i = 0; i < count; i++)
		work_submit(runtime_control(), &jobs[i].work, run_job, finish_job);
	reactor_run(runtime_control());
	free(jobs);
}

static pthread_barrier_t all_running;

static void wait_for_the_others(struct work *work)
{
	pthread_barrier_wait(&all_running);
	run_job(work);
}

static void work_does_not_wait_behind_work_that_hangs(void **state)
{
	static struct job jobs[100];

	jobs_left = ARRAY_SIZE(jobs);
	pthread_barrier_init(&all_running, NULL, ARRAY_SIZE(jobs));
	for (unsigned int i = 0; i < ARRAY_SIZE(jobs); i++)
		(i % 2 ? work_submit : work_submit_isolated)(runtime_control(), &jobs[i].work,
							     wait_for_the_others, finish_job);
	reactor_run(runtime_control());
	pthread_barrier_destroy(&all_running);
}

static void quit_control(struct timer *timer)
{
	reactor_quit(runtime_control());
}

static void renew(struct task *task)
{
	reactor_defer(runtime_control(), task);
}

static void a_timer_is_not_early_nor_starved_by_an_endless_task(void **state)
{
	struct task endless = { .run = renew };
	struct timer timer = { 0 };

	for (int with_task = 0; with_task < 2; with_task++) {
		uint64_t start = runtime_control()->now;

		if (with_task)
			reactor_defer(runtime_control(), &endless);
		reactor_start_timer(runtime_control(), &timer, 5 * MILLISECOND, quit_control);
		reactor_run(runtime_control());
		assert_true(clock_now() - start >= 5 * MILLISECOND);
	}
	task_cancel(&endless);
}

static void quit_after_others(struct task *task)
{
	assert_true(list_is_empty(&runtime_control()->tasks));
	reactor_quit(runtime_control());
}

static void quit_at_once(struct task *task)
{
	reactor_quit(runtime_control());
}

static void renew_once(struct task *task)
{
	static bool has_run;

	if (!has_run)
		renew(task);
	has_run = true;
}

static void a_late_task_follows_what_other_tasks_defer_but_is_not_starved(void **state)
{
	struct task late = { .run = quit_after_others };
	struct task other = { .run = renew_once };

	reactor_defer_late(runtime_control(), &late);
	reactor_defer(runtime_control(), &other);
	reactor_run(runtime_control());

	late.run = quit_at_once;
	other.run = renew;
	reactor_defer_late(runtime_control(), &late);
	reactor_defer(runtime_control(), &other);
	reactor_run(runtime_control());
	task_cancel(&other);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_heap_always_offers_the_earliest_running_timer),
		cmocka_unit_test(an_overflowing_mailbox_keeps_each_senders_order),
		cmocka_unit_test(for_each_reactor_wakes_every_sleeping_reactor_on_its_core),
		cmocka_unit_test(more_work_than_the_ring_holds_runs_elsewhere_and_returns),
		cmocka_unit_test(work_does_not_wait_behind_work_that_hangs),
		cmocka_unit_test(a_timer_is_not_early_nor_starved_by_an_endless_task),
		cmocka_unit_test(a_late_task_follows_what_other_tasks_defer_but_is_not_starved),
	};

	return cmocka_run_group_tests(tests, start_runtime, stop_runtime);
}
