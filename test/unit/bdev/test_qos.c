/* Rate limits on a clock that the test moves. It stands in for the runtime, so no thread runs. */
#include "unit.h"

#include "bdev/module.h"
#include "reactor/runtime.h"

#define REACTORS 2U
#define STEP (100 * MICROSECOND)

struct user {
	struct qos_ticket ticket;
	struct reactor *reactor;
	uint64_t passed;
};

static struct reactor reactors[REACTORS];
static struct user users[REACTORS];
static struct qos_limit *limit;

unsigned int runtime_reactor_count(void)
{
	return REACTORS;
}

struct reactor *runtime_reactor(unsigned int index)
{
	return &reactors[index];
}

struct reactor *runtime_control(void)
{
	return NULL;
}

void for_each_reactor(struct reactor_iter *iter,
		      void (*run)(struct reactor_iter *iter, struct reactor *reactor),
		      struct reactor *finish_on, void (*finish)(struct reactor_iter *iter))
{
	for (unsigned int i = 0; i < REACTORS; i++)
		run(iter, &reactors[i]);
	finish(iter);
}

void for_each_reactor_continue(struct reactor_iter *iter)
{
}

void bdev_work_begin(void)
{
}

void bdev_work_end(void)
{
}

void reactor_start_timer(struct reactor *reactor, struct timer *timer, uint64_t delay,
			 void (*expired)(struct timer *timer))
{
	timer_stop(timer);
	timer->deadline = reactor->now + delay;
	timer->expired = expired;
	timer_heap_insert(&reactor->timers, timer);
}

/* A user always has another I/O. */
static void go_on(struct qos_ticket *ticket)
{
	struct user *user = container_of(ticket, struct user, ticket);

	do {
		user->passed += ticket->passed;
		ticket->passed = 0;
	} while (limit && qos_pass(limit, user->reactor, ticket));
}

static void start(enum qos_rate rate, uint64_t per_second, uint64_t burst)
{
	struct qos_settings settings = { .burst = burst };

	settings.rates[rate] = per_second;
	assert_int_equal(qos_limit_create(&settings, &limit), 0);

	uint64_t now = clock_now();

	for (unsigned int i = 0; i < REACTORS; i++) {
		reactors[i] = (struct reactor){ .index = i, .now = now };
		users[i] = (struct user){
			.ticket = { .resume = go_on, .bytes = 4 * KIB, .is_write = rate == QOS_WRITE_BYTES },
			.reactor = &reactors[i],
		};
		go_on(&users[i].ticket);
	}
}

static void replace(struct qos_limit *next)
{
	struct qos_limit *old = limit;

	limit = next;
	qos_limit_retire(old);
}

/* Returns how many have passed since the last call. Timers fire late, as they do on a reactor. */
static uint64_t run_for(uint64_t time)
{
	uint64_t passed = 0;

	for (uint64_t step = 0; step < time / STEP * REACTORS; step++) {
		struct reactor *reactor = &reactors[step % REACTORS];

		reactor->now += STEP;
		for (struct timer *timer;
		     (timer = reactor->timers.earliest) && timer->deadline <= reactor->now;) {
			timer_stop(timer);
			timer->expired(timer);
		}
	}
	for (struct user *user = users; user < users + REACTORS; user++) {
		passed += user->passed;
		user->passed = 0;
	}
	return passed;
}

static void test_a_limit_delivers_its_rate(void **state)
{
	static const uint64_t rates[] = { 1, 7, 250, 3999, 20000, 300000 };

	for (enum qos_rate rate = 0; rate < QOS_RATES; rate++) {
		for (size_t i = 0; i < ARRAY_SIZE(rates); i++) {
			/* Each reactor reserves a quarter of a millisecond at a time. */
			uint64_t slack = 1 + REACTORS * rates[i] / 4000;

			start(rate, rates[i] * (rate == QOS_OPERATIONS ? 1 : 4 * KIB), 0);
			run_for(SECOND);
			assert_in_range(run_for(5 * SECOND), 5 * rates[i] - slack, 5 * rates[i] + slack);
			replace(NULL);
		}
	}
}

static void test_a_copy_of_a_limit_has_no_new_burst(void **state)
{
	struct qos_limit *copy;

	start(QOS_OPERATIONS, 100, 10 * SECOND);
	assert_in_range(run_for(SECOND), 1100, 1102);
	assert_int_equal(qos_limit_copy(limit, &copy), 0);
	replace(copy);
	assert_in_range(run_for(SECOND), 100 - REACTORS - 1, 101);
	replace(NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_limit_delivers_its_rate),
		cmocka_unit_test(test_a_copy_of_a_limit_has_no_new_burst),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
