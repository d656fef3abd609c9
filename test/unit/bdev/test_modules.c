/* The modules that need no file: null, malloc, delay, error and split. */
#include "rig.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "bdev/stats.h"
#include "env/env.h"
#include "module/delay.h"
#include "module/error.h"
#include "module/malloc/malloc.h"
#include "module/null.h"
#include "module/split.h"
#include "util/text.h"

#define HOUR_IN_MICROSECONDS (3600UL * 1000 * 1000)

static char buffer[MIB];
static const char zeros[4096];

static struct bdev *null_disk(void)
{
	struct bdev_null_options options = { .name = "null", .block_count = 2048, .block_size = 512 };
	struct bdev *bdev = NULL;
	struct error error;

	assert_int_equal(bdev_null_create(&options, &bdev, &error), 0);
	return bdev;
}

static struct bdev *delay_disk(const char *base, uint64_t microseconds)
{
	struct bdev_delay_options options = {
		.name = "delay",
		.base = bdev_find(base),
		.microseconds = { microseconds, microseconds, microseconds, microseconds },
	};
	struct bdev *bdev = NULL;
	struct error error;

	assert_int_equal(bdev_delay_create(&options, &bdev, &error), 0);
	return bdev;
}

static struct bdev *error_disk(const char *base)
{
	struct bdev *bdev = NULL;
	struct error error;

	assert_int_equal(bdev_error_create(bdev_find(base), &(struct uuid){ 0 }, &bdev, &error), 0);
	return bdev;
}

static void null_reads_zeros_and_only_grows(void **state)
{
	struct bdev *bdev = null_disk();
	struct request scattered;
	struct error error;
	struct user user;

	user_open(&user, bdev);
	memset(buffer, 0xff, sizeof(zeros));
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 8, buffer), NVME_STATUS_SUCCESS);
	assert_int_equal(user_do(&user, BDEV_IO_READ, 0, 8, buffer), NVME_STATUS_SUCCESS);
	assert_memory_equal(buffer, zeros, sizeof(zeros));

	memset(buffer, 0xff, sizeof(zeros));
	request_init(&scattered, &user, BDEV_IO_READ, 0, 8, buffer);
	scattered.iov[1] = (struct iovec){ buffer + 100, sizeof(zeros) - 100 };
	scattered.iov[0].iov_len = 100;
	scattered.io.iov_count = 2;
	request_submit(&scattered, &user, 0);
	assert_int_equal(request_wait(&scattered), NVME_STATUS_SUCCESS);
	assert_memory_equal(buffer, zeros, sizeof(zeros));

	assert_int_equal(bdev_null_resize(bdev, 2, &error), 0);
	assert_int_equal(user.resizes, 1);
	assert_int_equal(user_do(&user, BDEV_IO_READ, 4095, 1, buffer), NVME_STATUS_SUCCESS);
	assert_int_equal(bdev_null_resize(bdev, 1, &error), -EINVAL);
	assert_int_equal(bdev_null_resize(bdev, UINT64_MAX, &error), -EINVAL);
	user_close(&user);
}

static void a_ram_disk_equals_the_model(void **state)
{
	check_against_model(rig_ram_disk("disk", 8 * 2001UL), 1, 2000);
}

static long resident_mebibytes(void)
{
	char line[128];

	assert_int_equal(text_read_line(line, sizeof(line), "/proc/self/statm"), 0);
	return strtol(strchr(line, ' '), NULL, 10) * sysconf(_SC_PAGESIZE) / (long)MIB;
}

static void a_ram_disk_is_resident_only_where_it_holds_data(void **state)
{
	const uint32_t blocks = 256 * MIB / 512;
	long at_start = resident_mebibytes();
	struct user user;

	user_open(&user, rig_ram_disk("disk", blocks));
	assert_int_equal(user_do(&user, BDEV_IO_WRITE_ZEROES, 0, blocks, NULL), NVME_STATUS_SUCCESS);
	assert_true(resident_mebibytes() - at_start < 16);
	for (uint64_t block = 0; block < blocks / 4; block += MIB / 512)
		assert_int_equal(user_do(&user, BDEV_IO_WRITE, block, MIB / 512, buffer),
				 NVME_STATUS_SUCCESS);

	long when_written = resident_mebibytes();

	assert_int_equal(user_do(&user, BDEV_IO_UNMAP, 0, blocks, NULL), NVME_STATUS_SUCCESS);
	assert_true(when_written - resident_mebibytes() > 48);
	user_close(&user);
}

static void ram_disks_that_cannot_fit_together_are_refused(void **state)
{
	struct bdev_malloc_options options = { .name = "first",
					       .block_count = env_memory_size() / 4096 * 2 / 3,
					       .block_size = 4096,
					       .numa_node = -1 };
	struct bdev *first;
	struct bdev *second;
	struct error error;

	assert_int_equal(bdev_malloc_create(&options, &first, &error), 0);
	options.name = "second";
	assert_int_equal(bdev_malloc_create(&options, &second, &error), -ENOMEM);
	assert_contains(error.message, "do not fit");
	rig_delete(first);
	assert_int_equal(bdev_malloc_create(&options, &second, &error), 0);
	options.name = "third";
	options.block_size = 520;
	assert_int_equal(bdev_malloc_create(&options, &second, &error), -EINVAL);
}

static void a_stack_of_layers_equals_the_model(void **state)
{
	struct error error;

	assert_int_equal(bdev_split_create(rig_ram_disk("disk", 9000), 2, 0, &error), 0);
	check_against_model(delay_disk(error_disk("diskp1")->name, 10), 2, 500);
	/* It starts from zeros, so it fails if the other part has reached into this one. */
	check_against_model(bdev_find("diskp0"), 3, 0);
}

static void layers_follow_their_bases_size_and_go_with_it(void **state)
{
	struct bdev *base = null_disk();
	struct bdev *top = delay_disk(error_disk("null")->name, 0);
	struct error error;
	struct user user;
	int outcome = 0;

	assert_true(top->uuid_is_random);
	assert_int_equal(bdev_split_create(base, 2, 0, &error), -EBUSY);
	assert_contains(error.message, "in use by bdev 'EE_null'");
	user_open(&user, top);
	assert_int_equal(bdev_null_resize(base, 4, &error), 0);
	assert_int_equal(top->block_count, 8192);
	assert_int_equal(user.resizes, 1);
	bdev_delete(base, rig_note_done, &outcome);
	assert_true(user.removed);
	assert_null(bdev_first());
	user_close(&user);
	rig_until(outcome == 1);
}

static void delay_holds_more_io_than_it_passes_on_at_once_until_its_latency_drops(void **state)
{
	static struct request requests[1000];
	struct bdev *bdev = delay_disk(null_disk()->name, HOUR_IN_MICROSECONDS);
	struct bdev_stats stats;
	struct user user;

	user_open(&user, bdev);
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
		request_init(&requests[i], &user, BDEV_IO_READ, 0, 1, buffer);
		request_submit(&requests[i], &user, 0);
	}
	assert_int_equal(user_do(&user, BDEV_IO_FLUSH, 0, 0, NULL), NVME_STATUS_SUCCESS);
	assert_false(requests[0].ended);
	bdev_delay_set_latency(bdev, BDEV_DELAY_AVERAGE_READ, 20000);
	rig_until(requests[0].ended && requests[ARRAY_SIZE(requests) - 1].ended);
	rig_settle();
	bdev_get_stats(bdev, BDEV_RESET_NONE, &stats);
	assert_in_range(stats.types[BDEV_IO_READ].operations, 970, 999);
	assert_true(stats.types[BDEV_IO_READ].min_latency >= 20 * MILLISECOND);
	bdev_expedite_all();
	for (size_t i = 0; i < ARRAY_SIZE(requests); i++)
		assert_int_equal(request_wait(&requests[i]), NVME_STATUS_SUCCESS);
	user_close(&user);
}

static void faults_strike_as_often_as_asked_and_only_their_type(void **state)
{
	struct bdev *bdev = error_disk(rig_ram_disk("disk", 8)->name);
	struct bdev_fault fault = { .kind = BDEV_FAULT_STATUS,
				    .count = 2,
				    .status = NVME_STATUS_WRITE_FAULT };
	struct user user;

	user_open(&user, bdev);
	bdev_error_inject(bdev, BDEV_IO_BIT(BDEV_IO_WRITE), &fault);
	assert_int_equal(user_do(&user, BDEV_IO_READ, 0, 8, buffer), NVME_STATUS_SUCCESS);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 8, buffer), NVME_STATUS_WRITE_FAULT);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 8, buffer), NVME_STATUS_WRITE_FAULT);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 8, buffer), NVME_STATUS_SUCCESS);

	fault.queue_depth = 1;
	bdev_error_inject(bdev, BDEV_IO_BIT(BDEV_IO_WRITE), &fault);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 8, buffer), NVME_STATUS_SUCCESS);
	bdev_error_inject(bdev, BDEV_IO_BIT(BDEV_IO_WRITE),
			  &(struct bdev_fault){ BDEV_FAULT_BUSY, .count = 1 });
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 8, buffer), NVME_STATUS_SUCCESS);

	fault = (struct bdev_fault){ BDEV_FAULT_CORRUPT, .count = 1, .corrupt_offset = 700,
				     .corrupt_value = 5 };
	bdev_error_inject(bdev, BDEV_IO_BIT(BDEV_IO_WRITE), &fault);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 8, buffer), NVME_STATUS_SUCCESS);
	assert_memory_equal(buffer, zeros, sizeof(zeros));
	fault.corrupt_offset = 701;
	bdev_error_inject(bdev, BDEV_IO_BIT(BDEV_IO_READ), &fault);
	assert_int_equal(user_do(&user, BDEV_IO_READ, 0, 8, buffer), NVME_STATUS_SUCCESS);
	assert_memory_equal(buffer + 699, "\0\5\5\0", 4);
	user_close(&user);
}

/* Others may be reading the same buffer meanwhile. */
static void a_corrupted_write_leaves_its_buffer_alone(void **state)
{
	struct bdev *bdev = error_disk(rig_ram_disk("disk", 8)->name);
	struct bdev_fault fault = { BDEV_FAULT_CORRUPT, .count = 1, .corrupt_offset = 700,
				    .corrupt_value = 5 };
	char *read_only = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct request write;
	struct user user;

	assert_ptr_not_equal(read_only, MAP_FAILED);
	user_open(&user, bdev);
	bdev_error_inject(bdev, BDEV_IO_BIT(BDEV_IO_WRITE), &fault);
	request_init(&write, &user, BDEV_IO_WRITE, 0, 8, read_only);
	write.iov[0].iov_len = 100;
	write.iov[1] = (struct iovec){ read_only, 4096 - 100 };
	write.io.iov_count = 2;
	request_submit(&write, &user, 0);
	assert_int_equal(request_wait(&write), NVME_STATUS_SUCCESS);
	assert_ptr_equal(write.io.iov, write.iov);
	assert_int_equal(write.io.iov_count, 2);
	assert_int_equal(user_do(&user, BDEV_IO_READ, 0, 8, buffer), NVME_STATUS_SUCCESS);
	assert_int_equal(buffer[700], 5);
	buffer[700] = 0;
	assert_memory_equal(buffer, zeros, sizeof(zeros));
	user_close(&user);
	munmap(read_only, 4096);
}

static void pending_io_goes_on_when_resumed_and_is_aborted_by_deletion(void **state)
{
	struct bdev *bdev = error_disk(null_disk()->name);
	struct request held;
	struct user user;

	user_open(&user, bdev);
	bdev_error_inject(bdev, BDEV_IO_BIT(BDEV_IO_WRITE),
			  &(struct bdev_fault){ BDEV_FAULT_PENDING, .count = 2 });
	for (int deletes = 0; deletes < 2; deletes++) {
		request_init(&held, &user, BDEV_IO_WRITE, 0, 1, buffer);
		request_submit(&held, &user, 0);
		assert_int_equal(user_do(&user, BDEV_IO_READ, 0, 1, buffer), NVME_STATUS_SUCCESS);
		assert_false(held.ended);
		if (deletes)
			bdev_delete(bdev, NULL, NULL);
		else
			bdev_error_resume(bdev);
		assert_int_equal(request_wait(&held),
				 deletes ? NVME_STATUS_ABORT_REQUESTED : NVME_STATUS_SUCCESS);
	}
	user_close(&user);
}

static void a_split_makes_the_parts_that_fit(void **state)
{
	struct bdev *base = rig_ram_disk("disk", 100);
	struct bdev *obstacle = rig_ram_disk("diskp2", 1);
	struct error error;
	int outcome = 0;

	assert_int_equal(bdev_split_create(base, 101, 0, &error), -EINVAL);
	assert_int_equal(bdev_split_create(base, 5, 30, &error), -EEXIST);
	assert_int_equal(bdev_split_create(base, 1, 30, &error), -EBUSY);
	assert_int_equal(bdev_split_delete(base, rig_note_done, &outcome, &error), 0);
	rig_until(outcome == 1);
	assert_null(base->claim);
	rig_delete(obstacle);
	outcome = 0;

	assert_int_equal(bdev_split_create(base, 5, 30, &error), 0);
	assert_int_equal(bdev_find("diskp2")->block_count, 30);
	assert_null(bdev_find("diskp3"));

	struct uuid uuid = bdev_find("diskp1")->uuid;

	assert_int_equal(bdev_split_delete(base, rig_note_done, &outcome, &error), 0);
	rig_until(outcome == 1);
	assert_int_equal(bdev_split_delete(base, rig_note_done, &outcome, &error), -ENODEV);
	assert_int_equal(bdev_split_create(base, 2, 30, &error), 0);
	assert_true(uuid_equal(&uuid, &bdev_find("diskp1")->uuid));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(null_reads_zeros_and_only_grows),
		rig_test(a_ram_disk_equals_the_model),
		rig_test(a_ram_disk_is_resident_only_where_it_holds_data),
		rig_test(ram_disks_that_cannot_fit_together_are_refused),
		rig_test(a_stack_of_layers_equals_the_model),
		rig_test(layers_follow_their_bases_size_and_go_with_it),
		rig_test(delay_holds_more_io_than_it_passes_on_at_once_until_its_latency_drops),
		rig_test(faults_strike_as_often_as_asked_and_only_their_type),
		rig_test(a_corrupted_write_leaves_its_buffer_alone),
		rig_test(pending_io_goes_on_when_resumed_and_is_aborted_by_deletion),
		rig_test(a_split_makes_the_parts_that_fit),
	};

	return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
