/* When RDMA commands are posted, against simulated targets on a simulated clock. */
#include "unit.h"

#include "host/transport/doorbell.h"

#define COMMANDS 20000

struct outcome {
	unsigned int posts;
	uint64_t waited; /* With a command unposted. */
	uint64_t time;
};

/* The target answers one command every `gap`, but never the first `stuck`. Each answer brings a new command.
 */
static struct outcome simulate(uint32_t depth, uint32_t stuck, uint64_t gap)
{
	struct doorbell doorbell = { .unposted = depth + stuck };
	struct outcome outcome = { 0 };
	uint64_t served = 0;

	for (; doorbell.responses < COMMANDS; outcome.time += MICROSECOND) {
		uint64_t now = SECOND + outcome.time;

		if (doorbell.unposted > 0 &&
		    (doorbell_is_due(&doorbell) || doorbell_is_overdue(&doorbell, now))) {
			doorbell_ring(&doorbell);
			outcome.posts++;
		}
		outcome.waited += doorbell.unposted > 0 ? MICROSECOND : 0;
		served += doorbell.posted > stuck ? MICROSECOND : 0;
		if (served < gap)
			continue;
		served = 0;
		if (doorbell_note_response(&doorbell))
			doorbell_sample_rate(&doorbell, now);
		doorbell.unposted++;
	}
	return outcome;
}

static void at_depth_128_commands_share_posts_and_the_target_never_idles(void **state)
{
	for (uint64_t gap = MICROSECOND; gap <= 300 * MICROSECOND; gap *= 17) {
		struct outcome outcome = simulate(128, 0, gap);

		assert_in_range(outcome.posts, 1, COMMANDS / 7);
		assert_int_equal(outcome.time, COMMANDS * gap);
	}
}

static void at_a_low_depth_nothing_waits(void **state)
{
	assert_int_equal(simulate(1, 0, 10 * MICROSECOND).waited, 0);
	assert_int_equal(simulate(DOORBELL_BUSY_TARGET, 0, 10 * MICROSECOND).waited, 0);
}

static void commands_that_are_stuck_cost_the_others_little(void **state)
{
	struct outcome outcome = simulate(1, 100, 10 * MICROSECOND);

	assert_in_range(outcome.waited, 0, outcome.time / 20);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(at_depth_128_commands_share_posts_and_the_target_never_idles),
		cmocka_unit_test(at_a_low_depth_nothing_waits),
		cmocka_unit_test(commands_that_are_stuck_cost_the_others_little),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
