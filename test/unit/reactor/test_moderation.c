/* The choice of how to wait, against simulated loads in simulated time. */
#include "unit.h"

#include <math.h>

#include "reactor/moderation.h"

#define SERVICE_TIME (2 * MICROSECOND)
#define RDMA_SERVICE_TIME 200
#define WAKE_TIME (10 * MICROSECOND)
#define POLL_TIME MICROSECOND

struct simulation {
	struct moderation moderation;
	uint64_t seed;
	uint64_t now;
	uint64_t next_arrival;
	uint64_t completed;
	uint64_t size;	/* Of each command. */
	uint64_t depth; /* If not 0, the host has no more commands waiting, and the transport is RDMA. */
};

struct load {
	uint64_t gap;
	enum {
		EVEN,
		RANDOM,
		AFTER_THE_ANSWER
	} pace;
};

struct outcome {
	uint64_t completed;
	uint64_t time_in[WAIT_NAP + 1];
};

static void serve(struct simulation *simulation, struct load load)
{
	simulation->now += simulation->depth ? RDMA_SERVICE_TIME : SERVICE_TIME;
	simulation->completed++;
	if (load.pace == AFTER_THE_ANSWER)
		simulation->next_arrival = simulation->now;
	if (load.pace == RANDOM)
		load.gap = (uint64_t)((double)load.gap *
				      -log((double)(random_below(&simulation->seed, 10000) + 1) / 10000));
	simulation->next_arrival += load.gap;
}

static struct outcome simulate(struct simulation *simulation, struct load load, uint64_t duration)
{
	struct outcome outcome = { .completed = -simulation->completed };
	uint64_t backlog = simulation->depth * load.gap;

	for (uint64_t end = simulation->now + duration; simulation->now < end;) {
		uint64_t start = simulation->now;
		struct progress done = { simulation->completed, simulation->completed * simulation->size };
		enum waiting choice = moderation_choose(&simulation->moderation, start, done);

		if (choice == WAIT_SPIN)
			simulation->now += POLL_TIME;
		else if (choice == WAIT_NAP)
			simulation->now += MODERATION_NAP;
		else
			simulation->now = simulation->next_arrival + WAKE_TIME;
		if (backlog && simulation->next_arrival + backlog < simulation->now)
			simulation->next_arrival = simulation->now - backlog;
		while (simulation->next_arrival <= simulation->now)
			serve(simulation, load);
		outcome.time_in[choice] += simulation->now - start;
	}
	outcome.completed += simulation->completed;
	return outcome;
}

static struct outcome run_for_seconds(struct load load, uint64_t seconds)
{
	return simulate(&(struct simulation){ .seed = 1, .size = 4096 }, load, seconds * SECOND);
}

static void a_light_load_that_keeps_its_pace_is_served_between_naps(void **state)
{
	assert_true(run_for_seconds((struct load){ 12 * MICROSECOND, EVEN }, 5).time_in[WAIT_NAP] >
		    4750 * MILLISECOND);
	assert_true(run_for_seconds((struct load){ 12 * MICROSECOND, RANDOM }, 20).time_in[WAIT_NAP] >
		    17 * SECOND);
}

static void a_sparse_load_wakes_it_for_each_command(void **state)
{
	struct outcome outcome = run_for_seconds((struct load){ 100 * MICROSECOND, EVEN }, 5);

	assert_true(outcome.time_in[WAIT_SLEEP] > 4750 * MILLISECOND);
	assert_int_equal(outcome.time_in[WAIT_NAP], 0);
}

static void a_heavy_load_is_never_kept_waiting(void **state)
{
	struct outcome outcome = run_for_seconds((struct load){ 3 * MICROSECOND, EVEN }, 1);

	assert_int_equal(outcome.time_in[WAIT_NAP] + outcome.time_in[WAIT_SLEEP], 0);
}

static void large_commands_make_a_load_heavy_from_a_gigabyte_a_second(void **state)
{
	for (uint64_t gap = 100 * MICROSECOND; gap <= 200 * MICROSECOND; gap *= 2) {
		struct simulation simulation = { .seed = 1, .size = 131072 };
		struct outcome outcome = simulate(&simulation, (struct load){ gap, EVEN }, SECOND);

		assert_int_equal(outcome.time_in[WAIT_SLEEP] > 0, gap == 200 * MICROSECOND);
	}
}

static void a_host_that_waits_for_each_answer_keeps_its_rate(void **state)
{
	for (uint64_t gap = 4 * MICROSECOND; gap <= 40 * MICROSECOND; gap += 9 * MICROSECOND) {
		struct outcome outcome = run_for_seconds((struct load){ gap, AFTER_THE_ANSWER }, 5);
		uint64_t unhindered = 5 * SECOND / (gap + SERVICE_TIME);

		assert_in_range(outcome.completed, unhindered - unhindered / 200, unhindered);
	}
}

static void it_follows_a_load_that_changes(void **state)
{
	const struct load light = { 20 * MICROSECOND, EVEN };
	const struct load waiting = { 10 * MICROSECOND, AFTER_THE_ANSWER };
	const struct load heavy = { 3 * MICROSECOND, EVEN };
	struct simulation simulation = { .seed = 1 };

	for (int round = 0; round < 3; round++) {
		assert_true(simulate(&simulation, light, 3 * SECOND).time_in[WAIT_NAP] > 1500 * MILLISECOND);
		assert_true(simulate(&simulation, heavy, SECOND).time_in[WAIT_NAP] < 30 * MILLISECOND);
		simulate(&simulation, light, SECOND);
		assert_true(simulate(&simulation, waiting, SECOND).time_in[WAIT_NAP] < 30 * MILLISECOND);
	}
}

/* One nap is the time of 150 such commands, so a queue would stand full for most of it. */
static void three_million_iops_end_the_naps_at_once(void **state)
{
	const struct load light = { 5 * MICROSECOND, EVEN };
	const struct load surge = { 333, EVEN };

	for (uint64_t depth = 16; depth <= 128; depth *= 2) {
		struct simulation simulation = { .seed = 1, .depth = depth };

		assert_true(simulate(&simulation, light, 250 * MILLISECOND).time_in[WAIT_NAP] >
			    200 * MILLISECOND);
		assert_in_range(simulate(&simulation, surge, 100 * MILLISECOND).time_in[WAIT_NAP], 1,
				5 * MILLISECOND);
		assert_int_equal(simulate(&simulation, surge, SECOND).time_in[WAIT_NAP], 0);
	}
}

static void failures_are_forgotten_after_a_pause(void **state)
{
	struct simulation simulation = { .seed = 1 };

	simulate(&simulation, (struct load){ 10 * MICROSECOND, AFTER_THE_ANSWER }, 1100 * MILLISECOND);
	simulation.next_arrival = simulation.now += 20 * MILLISECOND;

	struct outcome outcome =
		simulate(&simulation, (struct load){ 20 * MICROSECOND, EVEN }, 100 * MILLISECOND);

	assert_true(outcome.time_in[WAIT_NAP] > 80 * MILLISECOND);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_light_load_that_keeps_its_pace_is_served_between_naps),
		cmocka_unit_test(a_sparse_load_wakes_it_for_each_command),
		cmocka_unit_test(a_heavy_load_is_never_kept_waiting),
		cmocka_unit_test(large_commands_make_a_load_heavy_from_a_gigabyte_a_second),
		cmocka_unit_test(a_host_that_waits_for_each_answer_keeps_its_rate),
		cmocka_unit_test(it_follows_a_load_that_changes),
		cmocka_unit_test(three_million_iops_end_the_naps_at_once),
		cmocka_unit_test(failures_are_forgotten_after_a_pause),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
