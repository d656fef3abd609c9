/* Copy, Compare, Compare and Write, and seeks, on a module that has none of them. */
#include "gated_disk.h"

#include <errno.h>
#include <stdio.h>

#include "bdev/pool.h"

#define LONG_BLOCKS 300UL /* More than a scratch buffer holds. */

static char buffer[LONG_BLOCKS * 512];

static void fill(struct gated_disk *disk)
{
	uint64_t seed = 1;

	for (size_t i = 0; i < sizeof(disk->data); i++)
		disk->data[i / 512][i % 512] = (char)random_below(&seed, 256);
}

static void a_long_copy_changes_its_blocks_and_no_others(void **state)
{
	struct gated_disk *disk =
		gated_disk_like("disk", (struct bdev){ .write_cache = true, .allows_write_cache = true });
	static char expected[GATED_BLOCKS][512];
	struct request copy;
	struct user user;

	fill(disk);
	memcpy(expected, disk->data, sizeof(expected));
	memmove(expected + 1, expected + 512, sizeof(buffer));
	user_open(&user, &disk->bdev);
	request_init(&copy, &user, BDEV_IO_COPY, 1, LONG_BLOCKS, NULL);
	copy.io.source_block = 512;
	copy.io.flags = BDEV_IO_FUA;
	request_submit(&copy, &user, 1);
	assert_int_equal(request_wait(&copy), NVME_STATUS_SUCCESS);
	assert_memory_equal(disk->data, expected, sizeof(expected));
	assert_true(disk->flushes > 0);
	user_close(&user);
}

static void a_compare_finds_one_different_byte_in_any_segment(void **state)
{
	const size_t places[] = { 0, 999, 1000, BDEV_LARGE_BUFFER, sizeof(buffer) - 1 };
	struct gated_disk *disk = gated_disk("disk");
	struct request compare;
	struct user user;

	fill(disk);
	user_open(&user, &disk->bdev);
	for (size_t i = 0; i <= ARRAY_SIZE(places); i++) {
		bool differs = i < ARRAY_SIZE(places);

		memcpy(buffer, disk->data + 3, sizeof(buffer));
		if (differs)
			buffer[places[i]] ^= 1;
		request_init(&compare, &user, BDEV_IO_COMPARE, 3, LONG_BLOCKS, buffer);
		compare.iov[0].iov_len = 1000;
		compare.iov[1] = (struct iovec){ buffer + 1000, sizeof(buffer) - 1000 };
		compare.io.iov_count = 2;
		request_submit(&compare, &user, 0);
		assert_int_equal(request_wait(&compare),
				 differs ? NVME_STATUS_COMPARE_FAILURE : NVME_STATUS_SUCCESS);
	}
	user_close(&user);
}

/* Each is up to four blocks of its index. */
static char patterns[4][4 * 512];

static void init_swap(struct request *request, const struct user *user, uint64_t block, uint32_t block_count,
		      size_t old, size_t new)
{
	request_init(request, user, BDEV_IO_COMPARE_AND_WRITE, block, block_count, patterns[new]);
	request->iov[1] = (struct iovec){ patterns[old], request->iov[0].iov_len };
	request->io.compare_iov = &request->iov[1];
}

static int swap(struct request *request, struct user *user, size_t old, size_t new)
{
	init_swap(request, user, 0, 1, old, new);
	request->io.flags = BDEV_IO_FUA;
	request_submit(request, user, 1);
	return request_wait(request);
}

static void compare_and_write_tells_which_half_failed_and_always_unlocks(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct request request;
	struct user user;

	user_open(&user, &disk->bdev);
	assert_int_equal(swap(&request, &user, 1, 2), NVME_STATUS_COMPARE_FAILURE);
	assert_false(request.io.compare_succeeded);
	disk->failed_types = BDEV_IO_BIT(BDEV_IO_READ);
	assert_int_equal(swap(&request, &user, 0, 2), NVME_STATUS_UNRECOVERED_READ_ERROR);
	assert_false(request.io.compare_succeeded);
	disk->failed_types = BDEV_IO_BIT(BDEV_IO_WRITE);
	assert_int_equal(swap(&request, &user, 0, 2), NVME_STATUS_WRITE_FAULT);
	assert_true(request.io.compare_succeeded);
	disk->failed_types = 0;
	assert_int_equal(swap(&request, &user, 0, 2), NVME_STATUS_SUCCESS);
	assert_int_equal(disk->data[0][511], 2);
	user_close(&user);
}

static void a_failed_flush_after_compare_and_write_is_a_failure_of_the_write(void **state)
{
	for (uint32_t is_native = 0; is_native < 2; is_native++) {
		struct bdev description = { .write_cache = true,
					    .allows_write_cache = true,
					    .io_types = is_native << BDEV_IO_COMPARE_AND_WRITE };
		struct gated_disk *disk = gated_disk_like(is_native ? "native" : "emulated", description);
		struct request request;
		struct user user;

		disk->failed_types = BDEV_IO_BIT(BDEV_IO_FLUSH);
		user_open(&user, &disk->bdev);
		assert_int_equal(swap(&request, &user, 0, 1), NVME_STATUS_WRITE_FAULT);
		user_close(&user);
		assert_true(request.io.compare_succeeded);
	}
}

static atomic_uint swapped_blocks;
static atomic_uint lost_writes;

/* Plain writes bring 0 or 1. Compare and Write expects one of those, and adds 2. */
static void check_swap(const char *old, const char *new)
{
	swapped_blocks += new[0] >= 2;
	lost_writes += new[0] >= 2 && old[0] != new[0] - 2;
}

static void start_random_write(struct request *request, struct user *user, uint64_t *seed)
{
	uint64_t block = random_below(seed, 4);
	uint32_t block_count = 1 + (uint32_t)random_below(seed, 3);
	size_t value = random_below(seed, 2);

	if (random_below(seed, 2))
		init_swap(request, user, block, block_count, value, value + 2);
	else
		request_init(request, user, BDEV_IO_WRITE, block, block_count, patterns[value]);
	request_submit(request, user, (unsigned int)random_below(seed, RIG_REACTORS));
}

static void race_writes_and_swaps(struct gated_disk *disk)
{
	struct request requests[8];
	uint64_t seed = 19;
	struct user user;

	swapped_blocks = 0;
	disk->shuffle_seed = seed;
	disk->before_write = check_swap;
	user_open(&user, &disk->bdev);
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		start_random_write(&requests[i], &user, &seed);
	for (unsigned int started = 0; started < 400;) {
		gated_hold(disk, BDEV_ALL_TYPES);
		rig_settle();
		for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
			if (requests[i].ended) {
				start_random_write(&requests[i], &user, &seed);
				started++;
			}
		}
	}
	gated_hold(disk, 0);
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		request_wait(&requests[i]);
	user_close(&user);
	assert_true(swapped_blocks > 0);
	assert_int_equal(lost_writes, 0);
}

static void no_write_lands_between_a_compare_and_its_write(void **state)
{
	race_writes_and_swaps(gated_disk("disk"));
	race_writes_and_swaps(gated_disk_like("file", (struct bdev){ .serialize_overlap = true }));
}

static void the_first_compare_and_write_waits_for_a_write_that_nothing_tracked(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct request write, request;
	struct user user;

	user_open(&user, &disk->bdev);
	/* In the second round the bdev has regions, but block 63 alone is tracked. */
	for (uint32_t count = 1; count <= 2; count++) {
		gated_hold(disk, BDEV_IO_BIT(BDEV_IO_WRITE));
		start_io(&write, &user, 0, BDEV_IO_WRITE, 62 + count, 1, patterns[1]);
		rig_until(disk->held == 1);
		init_swap(&request, &user, 63, count, 1, 1);
		request_submit(&request, &user, 1);
		let_it_run();
		gated_hold(disk, 0);
		assert_int_equal(request_wait(&request), NVME_STATUS_SUCCESS);
		request_wait(&write);
	}
	user_close(&user);
}

static atomic_bool is_stuck;

static void get_stuck(struct message *message)
{
	while (is_stuck)
		sched_yield();
}

static void a_later_compare_and_write_needs_no_other_reactor(void **state)
{
	struct message message;
	struct request request;
	struct user user;

	user_open(&user, &gated_disk("disk")->bdev);
	assert_int_equal(swap(&request, &user, 0, 1), NVME_STATUS_SUCCESS);
	is_stuck = runtime_reactor_count() > 1;
	reactor_send(runtime_reactor(0), &message, get_stuck);
	assert_int_equal(swap(&request, &user, 1, 2), NVME_STATUS_SUCCESS);
	is_stuck = false;
	user_close(&user);
}

static void a_lock_and_a_later_compare_and_write_wait_for_each_other(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct request first, second;
	struct test_lock lock;
	struct user user;

	user_open(&user, &disk->bdev);
	assert_int_equal(swap(&first, &user, 0, 1), NVME_STATUS_SUCCESS);
	gated_hold(disk, BDEV_IO_BIT(BDEV_IO_READ));
	init_swap(&first, &user, 0, 1, 1, 2);
	request_submit(&first, &user, 1);
	rig_until(disk->held == 1);
	start_locking(&lock, &disk->bdev, 0, 1);
	let_it_run();
	assert_false(lock.is_held);
	gated_hold(disk, 0);
	rig_until(lock.is_held && first.ended);
	init_swap(&second, &user, 0, 1, 2, 3);
	request_submit(&second, &user, 0);
	let_it_run();
	assert_int_equal(disk->data[0][0], 2);
	unlock(&lock);
	assert_int_equal(request_wait(&second), NVME_STATUS_SUCCESS);
	user_close(&user);
}

static void cancel(struct message *message)
{
	struct request *request = container_of(message, struct request, message);

	request->result = bdev_cancel_locked_out(&request->io) ? -ECANCELED : 0;
}

static void writes_keep_their_order_when_one_behind_a_compare_and_write_is_cancelled(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct request request, writes[3];
	struct user user;

	user_open(&user, &disk->bdev);
	assert_int_equal(swap(&request, &user, 0, 1), NVME_STATUS_SUCCESS);
	gated_hold(disk, BDEV_IO_BIT(BDEV_IO_READ));
	init_swap(&request, &user, 0, 1, 1, 2);
	request_submit(&request, &user, 1);
	rig_until(disk->held == 1);
	for (unsigned int i = 0; i < ARRAY_SIZE(writes); i++) {
		start_io(&writes[i], &user, i, BDEV_IO_WRITE, 0, 1, patterns[i]);
		rig_settle();
	}
	reactor_send(writes[1].channel->reactor, &writes[1].message, cancel);
	let_it_run();
	assert_int_equal(writes[1].result, -ECANCELED);
	assert_false(writes[0].ended || writes[2].ended);
	gated_hold(disk, 0);
	assert_int_equal(request_wait(&request), NVME_STATUS_SUCCESS);
	rig_until(writes[0].ended && writes[2].ended);
	assert_int_equal(disk->data[0][0], 2);
	user_close(&user);
}

static void the_holder_of_a_lock_can_copy_while_others_wait_with_their_buffers(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	static struct request waiting[2 * BDEV_SCRATCH_BUFFERS];
	struct test_lock lock;
	struct request own;
	struct user user;

	user_open(&user, &disk->bdev);
	start_quiescing(&lock, &disk->bdev);
	rig_until(lock.is_held);
	for (size_t i = 0; i < ARRAY_SIZE(waiting); i++)
		start_io(&waiting[i], &user, 0, BDEV_IO_COPY, i, 1, NULL);
	request_init(&own, &user, BDEV_IO_COPY, 1, 1, NULL);
	own.holds_lock = true;
	request_submit(&own, &user, 0);
	assert_int_equal(request_wait(&own), NVME_STATUS_SUCCESS);
	unlock(&lock);
	for (size_t i = 0; i < ARRAY_SIZE(waiting); i++)
		assert_int_equal(request_wait(&waiting[i]), NVME_STATUS_SUCCESS);
	user_close(&user);
}

/* They may hang, or wait for this very copy, as volumes do for a copy on write in their base. */
static void a_bdev_can_copy_while_others_hold_all_scratch_buffers(void **state)
{
	static struct request waiting[5][BDEV_SCRATCH_BUFFERS / 2];
	struct gated_disk *disks[ARRAY_SIZE(waiting)];
	struct user users[ARRAY_SIZE(waiting)], healthy;

	for (size_t i = 0; i < ARRAY_SIZE(waiting); i++) {
		char name[16];

		snprintf(name, sizeof(name), "hung%zu", i);
		disks[i] = gated_disk(name);
		gated_hold(disks[i], BDEV_ALL_TYPES);
		user_open(&users[i], &disks[i]->bdev);
		for (size_t j = 0; j < ARRAY_SIZE(waiting[i]); j++)
			start_io(&waiting[i][j], &users[i], 0, BDEV_IO_COPY, j, 1, NULL);
	}
	rig_until(buffer_pool_in_use(bdev_pool(0, BDEV_POOL_SCRATCH)) >= BDEV_SCRATCH_BUFFERS * 3 / 4);
	user_open(&healthy, &gated_disk("healthy")->bdev);
	for (int i = 0; i < 3; i++)
		assert_int_equal(user_do(&healthy, BDEV_IO_COPY, 1, 1, NULL), NVME_STATUS_SUCCESS);
	user_close(&healthy);
	assert_true(buffer_pool_in_use(bdev_pool(0, BDEV_POOL_SCRATCH)) <=
		    BDEV_SCRATCH_BUFFERS + ARRAY_SIZE(waiting));
	for (size_t i = 0; i < ARRAY_SIZE(waiting); i++) {
		gated_hold(disks[i], 0);
		for (size_t j = 0; j < ARRAY_SIZE(waiting[i]); j++)
			assert_int_equal(request_wait(&waiting[i][j]), NVME_STATUS_SUCCESS);
		user_close(&users[i]);
	}
}

static void a_drain_waits_for_the_write_of_a_copy_that_is_still_reading(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct test_drain drain;
	struct request copy;
	struct user user;

	user_open(&user, &disk->bdev);
	gated_hold(disk, BDEV_IO_BIT(BDEV_IO_READ));
	start_io(&copy, &user, 0, BDEV_IO_COPY, 0, 1, NULL);
	rig_until(disk->held == 1);
	start_draining(&drain, &disk->bdev);
	let_it_run();
	gated_hold(disk, BDEV_IO_BIT(BDEV_IO_WRITE));
	let_it_run();
	assert_false(drain.has_ended);
	gated_hold(disk, 0);
	rig_until(drain.has_ended && copy.ended);
	user_close(&user);
}

static void a_module_that_cannot_seek_has_no_holes(void **state)
{
	struct user user;

	user_open(&user, &gated_disk("disk")->bdev);
	assert_int_equal(user_seek(&user, BDEV_IO_SEEK_DATA, 5, 100), 5);
	assert_int_equal(user_seek(&user, BDEV_IO_SEEK_HOLE, 5, 100), 105);
	user_close(&user);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_long_copy_changes_its_blocks_and_no_others),
		rig_test(a_compare_finds_one_different_byte_in_any_segment),
		rig_test(compare_and_write_tells_which_half_failed_and_always_unlocks),
		rig_test(a_failed_flush_after_compare_and_write_is_a_failure_of_the_write),
		rig_test(no_write_lands_between_a_compare_and_its_write),
		rig_test(the_first_compare_and_write_waits_for_a_write_that_nothing_tracked),
		rig_test(a_later_compare_and_write_needs_no_other_reactor),
		rig_test(a_lock_and_a_later_compare_and_write_wait_for_each_other),
		rig_test(writes_keep_their_order_when_one_behind_a_compare_and_write_is_cancelled),
		rig_test(the_holder_of_a_lock_can_copy_while_others_wait_with_their_buffers),
		rig_test(a_bdev_can_copy_while_others_hold_all_scratch_buffers),
		rig_test(a_drain_waits_for_the_write_of_a_copy_that_is_still_reading),
		rig_test(a_module_that_cannot_seek_has_no_holes),
	};

	for (size_t i = 0; i < ARRAY_SIZE(patterns); i++)
		memset(patterns[i], (int)i, sizeof(patterns[i]));
	return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
