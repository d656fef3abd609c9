/* The background copier. */
#include "gated_disk.h"

#include <errno.h>

#include "bdev/copier.h"
#include "module/null.h"

#define READS BDEV_IO_BIT(BDEV_IO_READ)
#define WRITES BDEV_IO_BIT(BDEV_IO_WRITE)
#define WINDOW_BLOCKS 16

struct copy {
	struct gated_disk *source;
	struct gated_disk *destination;
	struct bdev_copier_options options;
	struct bdev_copier *copier;
	struct bdev_copier_progress progress;
	int outcome;
};

static void note_end(void *context, const struct bdev_copier_progress *progress, const struct error *error)
{
	struct copy *copy = context;

	copy->progress = *progress;
	rig_note_done(&copy->outcome, error);
}

static void prepare(struct copy *copy)
{
	*copy = (struct copy){ .source = gated_disk("source"), .destination = gated_disk("destination") };
	copy->options = (struct bdev_copier_options){ .source = &copy->source->bdev,
						      .destination = &copy->destination->bdev,
						      .end = GATED_BLOCKS,
						      .window_size = WINDOW_BLOCKS * 512,
						      .done = note_end,
						      .context = copy };
	for (size_t block = 0; block < GATED_BLOCKS; block++)
		memset(copy->source->data[block], (int)(block % 255 + 1), 512);
}

static void start(struct copy *copy)
{
	struct error error;

	copy->outcome = 0;
	assert_int_equal(bdev_copier_start(&copy->options, &copy->copier, &error), 0);
}

static int run(struct copy *copy)
{
	start(copy);
	rig_until(copy->outcome);
	return copy->outcome;
}

static uint64_t ten_of_each_hundred(void *context, uint64_t *block)
{
	*block = ROUND_UP(*block, 100);
	return 10;
}

static void only_the_ranges_are_copied_to_their_offset(void **state)
{
	struct copy copy;

	prepare(&copy);
	copy.options.next_range = ten_of_each_hundred;
	copy.options.destination_offset = 3;
	copy.options.end = 1005;
	assert_int_equal(run(&copy), 1);
	for (size_t block = 0; block < GATED_BLOCKS - 3; block++)
		assert_int_equal(copy.destination->data[block + 3][511],
				 block % 100 < 10 && block < 1005 ? copy.source->data[block][0] : 0);
	assert_int_equal(copy.progress.copied_blocks, 105);
	assert_int_equal(copy.progress.durable_position, 1005);
	assert_int_equal(copy.destination->flushes, 1);
}

static void a_hole_is_zeroed_or_left_but_never_copied(void **state)
{
	struct bdev_null_options null = { .name = "hole", .block_count = GATED_BLOCKS, .block_size = 512 };
	struct error error;
	struct copy copy;

	prepare(&copy);
	copy.options.destination = &copy.source->bdev;
	assert_int_equal(bdev_null_create(&null, &copy.options.source, &error), 0);
	copy.options.mode = BDEV_COPIER_SKIP_HOLES;
	assert_int_equal(run(&copy), 1);
	assert_int_equal(copy.source->data[7][0], 8);
	copy.options.mode = BDEV_COPIER_COPY;
	assert_int_equal(run(&copy), 1);
	assert_memory_equal(copy.source->data, copy.destination->data, sizeof(copy.source->data));
	assert_int_equal(copy.progress.copied_blocks, 0);
	assert_int_equal(copy.progress.passed_blocks, GATED_BLOCKS);
}

static void a_stopped_copy_goes_on_from_its_position(void **state)
{
	struct copy copy;

	prepare(&copy);
	gated_hold(copy.destination, WRITES);
	start(&copy);
	rig_until(copy.destination->held == 1);
	assert_ptr_equal(bdev_copier_waits_for(copy.copier, 0, false), &copy.destination->bdev);
	bdev_copier_stop(copy.copier);
	gated_hold(copy.destination, 0);
	rig_until(copy.outcome);
	assert_int_equal(copy.outcome, -ECANCELED);
	assert_int_equal(copy.progress.durable_position, WINDOW_BLOCKS);
	copy.options.start = WINDOW_BLOCKS;
	assert_int_equal(run(&copy), 1);
	assert_int_equal(copy.progress.copied_blocks, GATED_BLOCKS - WINDOW_BLOCKS);
	assert_memory_equal(copy.source->data, copy.destination->data, sizeof(copy.source->data));
}

static void a_write_waits_for_its_window_until_a_hung_side_is_abandoned(void **state)
{
	static char data[512];
	struct request write;
	struct user user;
	struct copy copy;

	prepare(&copy);
	copy.options.locked = copy.options.yields_to = &copy.source->bdev;
	user_open(&user, &copy.source->bdev);
	gated_hold(copy.destination, WRITES);
	start(&copy);
	rig_until(copy.destination->held == 1);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, WINDOW_BLOCKS, 1, data), NVME_STATUS_SUCCESS);
	start_io(&write, &user, 1, BDEV_IO_WRITE, 0, 1, data);
	let_it_run();
	assert_false(write.ended);
	bdev_copier_abandon(copy.copier, &copy.destination->bdev);
	assert_int_equal(request_wait(&write), NVME_STATUS_SUCCESS);
	gated_hold(copy.destination, 0);
	user_close(&user);
	rig_delete(&copy.destination->bdev);
	assert_int_equal(copy.outcome, 0);
}

static void a_check_counts_and_a_repair_mends(void **state)
{
	struct copy copy;

	prepare(&copy);
	memcpy(copy.destination->data, copy.source->data, sizeof(copy.source->data));
	copy.destination->data[5][100] = copy.destination->data[900][511] = 0;
	for (int round = 0; round < 3; round++) {
		copy.options.mode = round == 1 ? BDEV_COPIER_REPAIR : BDEV_COPIER_CHECK;
		assert_int_equal(run(&copy), 1);
		assert_int_equal(copy.progress.different_blocks, round < 2 ? 2 : 0);
	}
	memset(copy.source->data, 0, sizeof(copy.source->data));
	copy.source->failed_types = READS;
	assert_int_equal(run(&copy), 1);
	assert_int_equal(copy.progress.unreadable_blocks, GATED_BLOCKS);
	assert_int_equal(copy.source->data[7][0], 8);
}

static void a_failure_names_its_side(void **state)
{
	struct copy copy;

	prepare(&copy);
	copy.source->failed_types = READS;
	assert_int_equal(run(&copy), -EIO);
	assert_ptr_equal(copy.progress.failed, &copy.source->bdev);
	copy.source->failed_types = 0;
	copy.destination->failed_types = WRITES;
	assert_int_equal(run(&copy), -EIO);
	assert_ptr_equal(copy.progress.failed, &copy.destination->bdev);
	assert_int_equal(copy.progress.durable_position, 0);
}

static void a_copy_is_never_quicker_than_its_bandwidth(void **state)
{
	uint64_t started = clock_now();
	struct copy copy;

	prepare(&copy);
	copy.options.bytes_per_second = 10 * sizeof(copy.source->data);
	assert_int_equal(run(&copy), 1);
	assert_true(clock_now() - started >= SECOND / 10);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(only_the_ranges_are_copied_to_their_offset),
		rig_test(a_hole_is_zeroed_or_left_but_never_copied),
		rig_test(a_stopped_copy_goes_on_from_its_position),
		rig_test(a_write_waits_for_its_window_until_a_hung_side_is_abandoned),
		rig_test(a_check_counts_and_a_repair_mends),
		rig_test(a_failure_names_its_side),
		rig_test(a_copy_is_never_quicker_than_its_bandwidth),
	};

	return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
