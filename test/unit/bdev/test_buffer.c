/* Buffer pools on a real loop, with real workers to grow them. */
#include "unit.h"

#include "bdev/buffer.h"
#include "reactor/runtime.h"

#define BUFFER_SIZE (128 * KIB)
#define IO_LIMIT 40
#define ADMIN_LIMIT 4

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

static void waiting_connections_are_served_in_turn(void **state)
{
	struct buffer_account accounts[3];
	struct buffer_allocation allocations[4] = { 0 };
	struct buffer_allocation all = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(accounts); i++)
		buffer_account_init(&accounts[i], &pool, BUFFER_QUOTA_IO);
	allocation(&all, &accounts[2], IO_LIMIT);
	for (size_t i = 0; i < ARRAY_SIZE(allocations); i++)
		allocation(&allocations[i], &accounts[i / 2], 1);
	assert_true(buffer_others_wait(&accounts[2]));

	grant_count = 0;
	buffer_allocation_release(&all);
	settle();
	assert_int_equal(grant_count, 4);
	assert_ptr_equal(grants[1], &allocations[2]);
	assert_ptr_equal(grants[2], &allocations[1]);
	for (size_t i = 0; i < ARRAY_SIZE(allocations); i++)
		buffer_allocation_release(&allocations[i]);
}

static void neither_a_greedy_connection_nor_full_io_blocks_the_rest(void **state)
{
	struct buffer_account greedy;
	struct buffer_account other;
	struct buffer_account admin;
	struct buffer_allocation allocations[4] = { 0 };

	buffer_account_init(&greedy, &pool, BUFFER_QUOTA_IO);
	buffer_account_init(&other, &pool, BUFFER_QUOTA_IO);
	buffer_account_init(&admin, &pool, BUFFER_QUOTA_ADMIN);
	allocation(&allocations[0], &greedy, IO_LIMIT / 4);
	allocation(&allocations[1], &greedy, 1);
	assert_null(allocations[1].buffers);
	allocation(&allocations[2], &other, IO_LIMIT - IO_LIMIT / 4);
	assert_non_null(allocations[2].buffers);
	allocation(&allocations[3], &admin, 1);
	assert_non_null(allocations[3].buffers);
	for (size_t i = 0; i < ARRAY_SIZE(allocations); i++)
		buffer_allocation_release(&allocations[i]);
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

static void random_claims_get_all_or_nothing_and_never_wait_for_an_idle_pool(void **state)
{
	struct buffer_account accounts[5];
	struct buffer_allocation allocations[30] = { 0 };
	uint64_t seed = 1;

	for (size_t i = 0; i < ARRAY_SIZE(accounts); i++)
		buffer_account_init(&accounts[i], &pool, BUFFER_QUOTA_IO);
	for (int step = 0; step < 20000; step++) {
		struct buffer_allocation *chosen = &allocations[random_below(&seed, ARRAY_SIZE(allocations))];
		uint64_t most = step % 7 ? 4 : IO_LIMIT;

		if (chosen->buffers || list_is_linked(&chosen->link))
			buffer_allocation_release(chosen);
		else
			allocation(chosen, &accounts[random_below(&seed, ARRAY_SIZE(accounts))],
				   1 + (uint32_t)random_below(&seed, most));
		settle();

		uint32_t held = count_held(allocations, ARRAY_SIZE(allocations));

		assert_in_range(held, 0, IO_LIMIT);
		assert_int_equal(buffer_pool_in_use(&pool), held);
		for (size_t i = 0; i < ARRAY_SIZE(allocations); i++)
			assert_true(held > 0 || !list_is_linked(&allocations[i].link));
	}
	for (size_t i = 0; i < ARRAY_SIZE(allocations); i++)
		buffer_allocation_release(&allocations[i]);
}

#define POOL_TEST(name) cmocka_unit_test_setup_teardown(name, make_pool, destroy_pool)

int main(void)
{
	const struct CMUnitTest tests[] = {
		POOL_TEST(waiting_connections_are_served_in_turn),
		POOL_TEST(neither_a_greedy_connection_nor_full_io_blocks_the_rest),
		POOL_TEST(random_claims_get_all_or_nothing_and_never_wait_for_an_idle_pool),
	};

	return cmocka_run_group_tests(tests, start, stop);
}
