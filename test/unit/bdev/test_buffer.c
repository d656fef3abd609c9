/* Buffer pools on a real loop, with real workers to grow them. */
#include "unit.h"

#include "bdev/buffer.h"
#include "reactor/runtime.h"

#define BUFFER_SIZE (32 * KIB)
#define IO_LIMIT 128
#define ADMIN_LIMIT 8

static struct buffer_pool pool;
static struct buffer_allocation *grants[64];
static size_t grant_count;

static void note_grant(struct buffer_allocation *allocation)
{
	grants[grant_count++ % ARRAY_SIZE(grants)] = allocation;
}

static void quit(struct task *task)
{
	reactor_quit(runtime_control());
}

/* Runs the loop until the pool has nothing more to do. */
static void settle(void)
{
	struct task task = { .run = quit };

	do {
		reactor_defer(runtime_control(), &task);
		reactor_run(runtime_control());
	} while (pool.is_growing || list_is_linked(&pool.serve.link));
}

static void allocation(struct buffer_allocation *allocation, struct buffer_account *account, uint32_t count)
{
	if (!buffer_allocation_try(allocation, account, count))
		buffer_allocation_wait(allocation, account, count, note_grant);
	settle();
}

static int start(void **state)
{
	struct runtime_options options = { .idle_spin = 0 };
	struct error error;

	CPU_SET(sched_getcpu(), &options.cores);
	return runtime_start(&options, &error);
}

static int stop(void **state)
{
	runtime_stop();
	return 0;
}

static int make_pool(void **state)
{
	buffer_pool_init(&pool, runtime_control(), BUFFER_SIZE, IO_LIMIT);
	buffer_pool_raise_limit(&pool, BUFFER_QUOTA_ADMIN, ADMIN_LIMIT);
	return 0;
}

static int destroy_pool(void **state)
{
	settle();
	assert_true(buffer_pool_stop(&pool));
	assert_int_equal(buffer_pool_in_use(&pool), 0);
	buffer_pool_destroy(&pool);
	return 0;
}

static void init_accounts(struct buffer_account *accounts, size_t count)
{
	for (size_t i = 0; i < count; i++)
		buffer_account_init(&accounts[i], &pool, BUFFER_QUOTA_IO);
}

/* Returns whether it got them. */
static bool command(struct buffer_allocation *command, struct buffer_account *host,
		    struct buffer_account *bdev, uint32_t count)
{
	*command = (struct buffer_allocation){ .bdev_account = bdev };
	allocation(command, host, count);
	return command->buffers;
}

static void release_all(struct buffer_allocation *allocations, size_t count)
{
	for (size_t i = 0; i < count; i++)
		buffer_allocation_release(&allocations[i]);
}

static void waiting_hosts_are_served_in_turn(void **state)
{
	struct buffer_account hosts[3];
	struct buffer_allocation first[3] = { 0 };
	struct buffer_allocation later[4] = { 0 };

	init_accounts(hosts, ARRAY_SIZE(hosts));
	for (size_t i = 0; i < ARRAY_SIZE(first); i++)
		assert_true(command(&first[i], &hosts[i], NULL, i == 0 ? IO_LIMIT : 4));
	for (size_t i = 0; i < ARRAY_SIZE(later); i++)
		assert_false(command(&later[i], &hosts[1 + i / 2], NULL, 1));

	grant_count = 0;
	buffer_allocation_release(&first[0]);
	settle();
	assert_int_equal(grant_count, 4);
	assert_ptr_equal(grants[1], &later[2]);
	assert_ptr_equal(grants[2], &later[1]);
	release_all(first, ARRAY_SIZE(first));
	release_all(later, ARRAY_SIZE(later));
}

static void a_full_host_and_bdev_leave_each_other_a_share_with_others(void **state)
{
	struct buffer_account hosts[2];
	struct buffer_account bdevs[3];
	struct buffer_allocation commands[9] = { 0 };

	init_accounts(hosts, ARRAY_SIZE(hosts));
	init_accounts(bdevs, ARRAY_SIZE(bdevs));
	assert_true(command(&commands[0], &hosts[0], &bdevs[0], IO_LIMIT / 4));
	assert_false(command(&commands[1], &hosts[0], &bdevs[0], 1));
	assert_true(command(&commands[2], &hosts[0], &bdevs[1], 1));
	assert_true(command(&commands[3], &hosts[0], &bdevs[1], IO_LIMIT / 4 - 1));
	assert_true(command(&commands[4], &hosts[1], &bdevs[0], 1));
	assert_true(command(&commands[5], &hosts[1], &bdevs[0], IO_LIMIT / 8));
	/* The first host has half of the pool, and gets only a little for a third bdev. */
	assert_true(command(&commands[6], &hosts[0], &bdevs[2], 1));
	assert_true(command(&commands[7], &hosts[0], &bdevs[2], IO_LIMIT / 64 - 1));
	assert_false(command(&commands[8], &hosts[0], &bdevs[2], 1));
	release_all(commands, ARRAY_SIZE(commands));
}

static void a_host_with_half_in_hung_bdevs_goes_on_where_another_host_is_busy(void **state)
{
	struct buffer_account hosts[2];
	struct buffer_account bdevs[3];
	struct buffer_allocation held[3] = { 0 };
	struct buffer_allocation starved[IO_LIMIT / 8 + 1] = { 0 };
	struct buffer_allocation other;

	init_accounts(hosts, ARRAY_SIZE(hosts));
	init_accounts(bdevs, ARRAY_SIZE(bdevs));
	assert_true(command(&held[0], &hosts[0], &bdevs[0], IO_LIMIT / 4));
	assert_true(command(&held[1], &hosts[0], &bdevs[1], IO_LIMIT / 4));
	assert_true(command(&held[2], &hosts[1], &bdevs[2], IO_LIMIT / 16));
	/* Each command that the bdev finishes lets one in, up to an eighth of the pool. */
	for (size_t i = 0; i < ARRAY_SIZE(starved); i++) {
		assert_false(command(&starved[i], &hosts[0], &bdevs[2], 1));
		assert_true(command(&other, &hosts[1], &bdevs[2], 1));
		buffer_allocation_release(&other);
		settle();
		assert_int_equal(starved[i].buffers != NULL, i < IO_LIMIT / 8);
	}
	release_all(starved, ARRAY_SIZE(starved));
	release_all(held, ARRAY_SIZE(held));
}

static void the_last_quarter_is_for_those_that_hold_little_and_admin_has_its_own(void **state)
{
	struct buffer_account hosts[3];
	struct buffer_account admin;
	struct buffer_allocation commands[7] = { 0 };

	init_accounts(hosts, ARRAY_SIZE(hosts));
	buffer_account_init(&admin, &pool, BUFFER_QUOTA_ADMIN);
	assert_true(command(&commands[0], &hosts[0], NULL, IO_LIMIT * 3 / 4));
	assert_true(command(&commands[1], &hosts[1], NULL, IO_LIMIT / 64));
	assert_false(command(&commands[2], &hosts[1], NULL, 1));
	assert_true(command(&commands[3], &hosts[2], NULL, 1));
	assert_true(command(&commands[4], &hosts[2], NULL, IO_LIMIT / 64 - 1));
	assert_true(command(&commands[5], &admin, NULL, 1));
	assert_true(command(&commands[6], &admin, NULL, ADMIN_LIMIT / 4 - 1));
	release_all(commands, ARRAY_SIZE(commands));
}

static void what_hung_bdevs_hold_is_lent_to_those_that_answer_up_to_the_limit(void **state)
{
	struct buffer_account hosts[3];
	struct buffer_account bdevs[3];
	struct buffer_allocation commands[7] = { 0 };

	init_accounts(hosts, ARRAY_SIZE(hosts));
	init_accounts(bdevs, ARRAY_SIZE(bdevs));
	assert_true(command(&commands[0], &hosts[0], &bdevs[0], IO_LIMIT));
	assert_true(command(&commands[1], &hosts[1], &bdevs[1], 1));
	assert_true(command(&commands[2], &hosts[2], &bdevs[2], 1));
	assert_false(command(&commands[3], &hosts[1], &bdevs[1], IO_LIMIT / 8));
	assert_false(command(&commands[4], &hosts[2], &bdevs[2], 1));
	assert_false(command(&commands[5], &hosts[2], &bdevs[2], IO_LIMIT / 8));
	buffer_account_set_hung(&bdevs[0], true);
	buffer_allocation_release(&commands[2]);
	settle();
	assert_null(commands[3].buffers);
	assert_non_null(commands[5].buffers);

	buffer_allocation_release(&commands[3]);
	buffer_allocation_release(&commands[0]);
	assert_true(command(&commands[0], &hosts[0], &bdevs[0], 2 * IO_LIMIT));
	buffer_account_set_hung(&bdevs[0], true);
	assert_false(command(&commands[6], &hosts[2], &bdevs[2], 1));
	buffer_account_set_hung(&bdevs[0], false);
	release_all(commands, ARRAY_SIZE(commands));
}

/* Returns the number of buffers that are held, having checked that no two allocations share one. */
static uint32_t count_held(const struct buffer_allocation *allocations, size_t count)
{
	uint32_t held = 0;

	for (size_t i = 0; i < count; i++) {
		for (struct buffer *buffer = allocations[i].buffers; buffer; buffer = buffer->next)
			*(size_t *)buffer->data = i;
	}
	for (size_t i = 0; i < count; i++) {
		uint32_t before = held;

		for (struct buffer *buffer = allocations[i].buffers; buffer; buffer = buffer->next, held++)
			assert_int_equal(*(size_t *)buffer->data, i);
		assert_true(held == before || held - before == allocations[i].count);
	}
	return held;
}

static void random_commands_get_all_or_nothing_and_whoever_holds_nothing_never_waits(void **state)
{
	struct buffer_account hosts[5];
	struct buffer_account bdevs[5];
	struct buffer_allocation commands[100] = { 0 };
	const uint32_t most = 8;
	uint64_t seed = 1;

	init_accounts(hosts, ARRAY_SIZE(hosts));
	init_accounts(bdevs, ARRAY_SIZE(bdevs));
	for (int step = 0; step < 20000; step++) {
		struct buffer_allocation *chosen = &commands[random_below(&seed, ARRAY_SIZE(commands))];

		if (chosen->buffers || list_is_linked(&chosen->link))
			buffer_allocation_release(chosen);
		else
			command(chosen, &hosts[random_below(&seed, ARRAY_SIZE(hosts))],
				&bdevs[random_below(&seed, ARRAY_SIZE(bdevs))],
				1 + (uint32_t)random_below(&seed, most));
		settle();

		uint32_t held = count_held(commands, ARRAY_SIZE(commands));

		assert_in_range(held, 0, IO_LIMIT + most * (ARRAY_SIZE(hosts) + ARRAY_SIZE(bdevs)));
		assert_int_equal(buffer_pool_in_use(&pool), held);
		for (const struct buffer_allocation *each = commands; each < commands + ARRAY_SIZE(commands);
		     each++)
			assert_true(!list_is_linked(&each->link) ||
				    (each->account->held > 0 && each->bdev_account->held > 0));
	}
	release_all(commands, ARRAY_SIZE(commands));
}

#define POOL_TEST(name) cmocka_unit_test_setup_teardown(name, make_pool, destroy_pool)

int main(void)
{
	const struct CMUnitTest tests[] = {
		POOL_TEST(waiting_hosts_are_served_in_turn),
		POOL_TEST(a_full_host_and_bdev_leave_each_other_a_share_with_others),
		POOL_TEST(a_host_with_half_in_hung_bdevs_goes_on_where_another_host_is_busy),
		POOL_TEST(the_last_quarter_is_for_those_that_hold_little_and_admin_has_its_own),
		POOL_TEST(what_hung_bdevs_hold_is_lent_to_those_that_answer_up_to_the_limit),
		POOL_TEST(random_commands_get_all_or_nothing_and_whoever_holds_nothing_never_waits),
	};

	return cmocka_run_group_tests(tests, start, stop);
}
