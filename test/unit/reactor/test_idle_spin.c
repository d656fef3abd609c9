/* Counts a real reactor's sleeps while a simulated host uses a simulated backend. The clock is simulated too.
 */
#include "unit.h"

#include <math.h>
#include <sched.h>

#include "reactor/reactor.h"

#define FLASH_READ (80 * MICROSECOND)
#define ROUND_TRIP (15 * MICROSECOND)
#define POLL_TIME MICROSECOND
#define WAKE_TIME (3 * MICROSECOND)
#define MAX_DEPTH 64

struct load {
	uint64_t latency; /* Of the backend. */
	uint64_t gap;	/* The mean time between random arrivals; 0 for a host that waits for each answer. */
	bool one_hangs; /* An earlier I/O never completes. */
	uint64_t idle_spin;
	uint64_t others;     /* For how long other threads run if it yields. */
	uint64_t others_gap; /* They run only once in this many yields. */
	uint64_t count;	     /* Of the commands, if they are to end. */
};

static struct reactor reactor;
static struct simulation {
	struct load load;
	uint64_t now;
	uint64_t end;
	uint64_t seed;
	uint64_t next_arrival;
	uint64_t started[MAX_DEPTH];
	uint64_t submitted;
	uint64_t completed;
	uint64_t sleeps;
	uint64_t time_asleep;
	uint64_t yields;
} sim;

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name) */
int clock_gettime(clockid_t clock, struct timespec *time)
{
	*time = (struct timespec){ (time_t)(sim.now / SECOND), (long)(sim.now % SECOND) };
	return 0;
}

static uint64_t next_completion(void)
{
	if (sim.completed == sim.submitted || sim.load.latency == NEVER)
		return NEVER;
	return sim.started[sim.completed % MAX_DEPTH] + sim.load.latency;
}

int epoll_wait(int fd, struct epoll_event *events, int capacity, int timeout)
{
	if (timeout == 0)
		return 0;

	uint64_t until = MAX(sim.now, MIN(sim.end, MIN(sim.next_arrival, next_completion())));

	sim.sleeps++;
	sim.time_asleep += until - sim.now;
	sim.now = until + WAKE_TIME;
	return 0;
}

int sched_yield(void)
{
	if (sim.yields++ % MAX(sim.load.others_gap, 1) == 0)
		sim.now += sim.load.others;
	return 0;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */

static void submit(void)
{
	uint64_t *io = &sim.started[sim.submitted++ % MAX_DEPTH];
	double chance = (double)(random_below(&sim.seed, 10000) + 1) / 10000;

	*io = reactor.now;
	idle_spin_submitted(&reactor.idle_spin, 1, reactor.now);
	sim.next_arrival = sim.load.gap && sim.submitted != sim.load.count
				   ? sim.next_arrival + (uint64_t)((double)sim.load.gap * -log(chance))
				   : NEVER;
}

static void complete(void)
{
	sim.completed++;
	idle_spin_answered(&reactor.idle_spin);
	counter_add(&reactor.completed_io, 1);
	if (!sim.load.gap)
		sim.next_arrival = sim.now + ROUND_TRIP;
}

static bool poll_simulation(struct reactor_poller *source)
{
	sim.now += POLL_TIME;
	if (sim.now >= sim.end)
		reactor_quit(&reactor);
	else if (sim.now >= next_completion())
		complete();
	else if (sim.now >= sim.next_arrival)
		submit();
	else
		return false;
	return true;
}

static bool arm_simulation(struct reactor_poller *source)
{
	return true;
}

static void run_for_a_second(struct load load)
{
	struct reactor_poller source = { .poll = poll_simulation, .arm = arm_simulation };
	struct error error;

	sim = (struct simulation){
		.load = load, .now = SECOND, .end = 2 * SECOND, .seed = 1, .next_arrival = SECOND
	};
	assert_int_equal(
		reactor_init(&reactor, load.idle_spin ? load.idle_spin : REACTOR_ADAPTIVE_SPIN, &error), 0);
	reactor_add_poller(&reactor, &source);
	if (load.one_hangs)
		idle_spin_submitted(&reactor.idle_spin, 1, reactor.now);
	reactor_run(&reactor);
	reactor_destroy(&reactor);
}

static void it_stays_awake_for_a_backend_at_depth_1(void **state)
{
	for (uint64_t latency = 60 * MICROSECOND; latency < IDLE_SPIN_FOR_IO; latency *= 2) {
		run_for_a_second((struct load){ .latency = latency });
		assert_true(sim.completed > SECOND / (latency + 2 * ROUND_TRIP));
		assert_int_equal(sim.sleeps, 0);
	}
}

static void it_stays_awake_under_steady_traffic(void **state)
{
	for (uint64_t gap = 25 * MICROSECOND; gap <= 200 * MICROSECOND; gap *= 2) {
		run_for_a_second((struct load){ .latency = POLL_TIME, .gap = gap });
		assert_true(sim.completed > SECOND / gap / 2);
		assert_in_range(sim.sleeps, 0, 2 * IDLE_SPIN_STEADY);
	}
}

static void it_sleeps_soon_after_the_traffic_ends(void **state)
{
	run_for_a_second((struct load){ .latency = POLL_TIME, .gap = 10 * MICROSECOND, .count = 100 });
	assert_int_equal(sim.completed, 100);
	assert_true(sim.time_asleep > SECOND - 2 * IDLE_SPIN_FOR_IO);
}

static void it_sleeps_once_and_for_all_when_the_backend_hangs(void **state)
{
	run_for_a_second((struct load){ .latency = NEVER });
	assert_int_equal(sim.sleeps, 1);
	assert_true(sim.time_asleep > SECOND - 2 * IDLE_SPIN_FOR_IO);
}

static void a_rare_command_costs_only_the_short_spin(void **state)
{
	run_for_a_second((struct load){ .latency = FLASH_READ, .gap = 50 * MILLISECOND });
	assert_in_range(sim.sleeps, sim.completed / 2, sim.completed + 2);
	assert_true(sim.time_asleep > SECOND - sim.completed * (FLASH_READ + IDLE_SPIN_DEFAULT + ROUND_TRIP));
}

static void a_hung_io_does_not_keep_it_awake_between_rare_commands(void **state)
{
	run_for_a_second((struct load){ .latency = FLASH_READ, .gap = 50 * MILLISECOND, .one_hangs = true });
	assert_true(sim.time_asleep > SECOND - (sim.completed + 1) * (IDLE_SPIN_FOR_IO + ROUND_TRIP));
}

static void it_sleeps_between_commands_on_a_core_that_others_need(void **state)
{
	run_for_a_second((struct load){ .latency = 4 * FLASH_READ, .others = 3 * MILLISECOND });
	assert_in_range(sim.yields, 1, 5);
	assert_true(sim.time_asleep > SECOND / 2);
}

static void a_thread_that_runs_now_and_then_costs_little_polling(void **state)
{
	run_for_a_second(
		(struct load){ .latency = FLASH_READ, .others = 3 * MILLISECOND, .others_gap = 100000 });
	assert_true(sim.yields > 3 * sim.load.others_gap);
	assert_in_range(sim.sleeps, 1, sim.completed / 10);
}

static void a_spin_that_the_user_names_is_kept(void **state)
{
	run_for_a_second((struct load){ .latency = FLASH_READ, .idle_spin = IDLE_SPIN_DEFAULT });
	assert_in_range(sim.sleeps, sim.completed, sim.completed + 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(it_stays_awake_for_a_backend_at_depth_1),
		cmocka_unit_test(it_stays_awake_under_steady_traffic),
		cmocka_unit_test(it_sleeps_soon_after_the_traffic_ends),
		cmocka_unit_test(it_sleeps_once_and_for_all_when_the_backend_hangs),
		cmocka_unit_test(a_rare_command_costs_only_the_short_spin),
		cmocka_unit_test(a_hung_io_does_not_keep_it_awake_between_rare_commands),
		cmocka_unit_test(it_sleeps_between_commands_on_a_core_that_others_need),
		cmocka_unit_test(a_thread_that_runs_now_and_then_costs_little_polling),
		cmocka_unit_test(a_spin_that_the_user_names_is_kept),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
