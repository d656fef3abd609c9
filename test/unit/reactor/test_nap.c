/* When a reactor naps. The choice to, and the nap itself, are stand-ins. */
#include "unit.h"

#include "reactor/reactor.h"

#define NAPS 200

static struct reactor reactor;
static struct reactor_poller source;
static struct timer timer;
static struct seen {
	unsigned int naps;
	unsigned int naps_in_a_row;
	unsigned int sleeps;
	uint64_t message_time;
	bool has_work;
} seen;

enum waiting moderation_choose(struct moderation *moderation, uint64_t now, struct progress done)
{
	return WAIT_NAP;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name) */
int clock_nanosleep(clockid_t clock, int flags, const struct timespec *end, struct timespec *rest)
{
	uint64_t time = (uint64_t)end->tv_sec * SECOND + (uint64_t)end->tv_nsec;

	assert_int_equal(flags, TIMER_ABSTIME);
	assert_int_equal(
		time, MIN(reactor.now + MODERATION_NAP, timer_is_running(&timer) ? timer.deadline : NEVER));
	assert_true(reactor.now - seen.message_time >= 2 * MILLISECOND);
	assert_false(reactor.sleeping);
	while (clock_now() < time)
		continue;
	seen.naps++;
	seen.naps_in_a_row++;
	return 0;
}

static bool work_every_second_pass(struct reactor_poller *own)
{
	if (seen.naps >= NAPS)
		reactor_quit(&reactor);
	seen.has_work = !seen.has_work;
	return seen.has_work;
}

static bool stay_awake(struct reactor_poller *own)
{
	seen.sleeps++;
	return false;
}

static int start(void **state)
{
	struct error error;
	int result = reactor_init(&reactor, REACTOR_ADAPTIVE_SPIN, &error);

	seen = (struct seen){ 0 };
	source = (struct reactor_poller){ .poll = work_every_second_pass, .arm = stay_awake };
	reactor_add_poller(&reactor, &source);
	return result;
}

static int stop(void **state)
{
	timer_stop(&timer);
	reactor_destroy(&reactor);
	return 0;
}

static void tick(struct timer *own)
{
	reactor_start_timer(&reactor, own, MODERATION_NAP * 3 / 2, tick);
}

static void no_nap_outlasts_a_timer(void **state)
{
	tick(&timer);
	reactor_run(&reactor);
	assert_true(seen.naps >= NAPS);
}

static void note_message(struct message *message)
{
	seen.message_time = reactor.now;
}

static void naps_begin_only_some_time_after_a_message(void **state)
{
	struct message message;

	reactor_send(&reactor, &message, note_message);
	reactor_run(&reactor);
	assert_true(seen.message_time > 0 && seen.naps >= NAPS);
}

/* One piece of work after each time that the reactor has turned to its real sleep. */
static bool work_after_sleep(struct reactor_poller *own)
{
	assert_in_range(seen.naps_in_a_row, 0, 1);
	if (seen.sleeps == 0)
		return false;
	seen.sleeps = seen.naps_in_a_row = 0;
	if (seen.naps >= NAPS)
		reactor_quit(&reactor);
	return true;
}

static void an_empty_nap_is_followed_by_sleep(void **state)
{
	source.poll = work_after_sleep;
	reactor_run(&reactor);
	assert_true(seen.naps >= NAPS);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup_teardown(no_nap_outlasts_a_timer, start, stop),
		cmocka_unit_test_setup_teardown(naps_begin_only_some_time_after_a_message, start, stop),
		cmocka_unit_test_setup_teardown(an_empty_nap_is_followed_by_sleep, start, stop),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
