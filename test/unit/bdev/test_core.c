/* The core: registry, claims, checks, splitting, FUA, statistics and rate limits. */
#include "rig.h"

#include <errno.h>
#include <stdlib.h>

#include "bdev/module.h"
#include "bdev/stats.h"
#include "bdev/throttle.h"

#define BLOCKS 4096UL
#define NO_BLOCK UINT64_MAX

/* A RAM disk with any limits, which fails what goes beyond them. */
struct strict_disk {
	struct bdev bdev;
	atomic_uint flushes;
	atomic_uint writes_at_flush;
	atomic_uint writes;
	uint64_t bad_block;
	char data[BLOCKS * 512];
};

static bool is_within_limits(const struct bdev *bdev, const struct bdev_io *io)
{
	const struct bdev_limits *limits = &bdev->limits;
	uint64_t last = io->block + io->block_count - 1;

	if (!(bdev->io_types & BDEV_IO_BIT(io->type)) || io->block_count == 0 || last >= BLOCKS)
		return false;
	if (limits->max_blocks[io->type] && io->block_count > limits->max_blocks[io->type])
		return false;
	return io->type > BDEV_IO_WRITE ||
	       ((!limits->boundary || io->block / limits->boundary == last / limits->boundary) &&
		(!limits->max_segments || io->iov_count <= limits->max_segments) &&
		iov_length(io->iov, io->iov_count) == bdev_io_length(io));
}

static void strict_submit(void *state, struct bdev_io *io)
{
	struct strict_disk *disk = container_of(io->channel->bdev, struct strict_disk, bdev);
	struct iov_cursor cursor = { io->iov, 0 };
	enum nvme_status status = NVME_STATUS_SUCCESS;

	if (io->type == BDEV_IO_FLUSH) {
		disk->flushes++;
		disk->writes_at_flush = disk->writes;
	} else if (!is_within_limits(&disk->bdev, io)) {
		status = NVME_STATUS_INTERNAL_ERROR;
	} else if (disk->bad_block - io->block < io->block_count) {
		status = NVME_STATUS_WRITE_FAULT;
	} else if (io->type == BDEV_IO_READ) {
		iov_scatter(&cursor, disk->data + bdev_io_offset(io), bdev_io_length(io));
	} else if (io->type == BDEV_IO_WRITE) {
		iov_gather(&cursor, disk->data + bdev_io_offset(io), bdev_io_length(io));
		disk->writes++;
	} else if (io->type == BDEV_IO_COPY) {
		memcpy(disk->data + bdev_io_offset(io), disk->data + io->source_block * 512,
		       bdev_io_length(io));
	} else {
		memset(disk->data + bdev_io_offset(io), 0, bdev_io_length(io));
	}
	bdev_io_complete(io, status);
}

static const struct bdev_module strict_module = { .name = "strict", .ops.submit = strict_submit };

static struct strict_disk *strict_disk(struct bdev description)
{
	struct strict_disk *disk = calloc(1, sizeof(*disk));
	struct error error;

	disk->bad_block = NO_BLOCK;
	disk->bdev = description;
	disk->bdev.block_size = 512;
	disk->bdev.block_count = BLOCKS;
	disk->bdev.unmapped_reads_zeros = true;
	disk->bdev.io_types |=
		BDEV_IO_BIT(BDEV_IO_READ) | BDEV_IO_BIT(BDEV_IO_WRITE) | BDEV_IO_BIT(BDEV_IO_FLUSH);
	assert_int_equal(bdev_register(&disk->bdev, &strict_module, "strict", NULL, &error), 0);
	return disk;
}

static char buffer[BLOCKS * 512];

static void bdevs_are_found_by_name_and_uuid_and_listed_in_order(void **state)
{
	struct bdev *first = rig_ram_disk("z", 8);
	struct bdev *second = rig_ram_disk("ZVOL:zvol/a", 8);
	struct bdev duplicate = { .uuid = first->uuid, .block_size = 512, .block_count = 1 };
	char uuid[UUID_TEXT_SIZE];
	struct error error;

	uuid_to_text(&second->uuid, uuid);
	assert_ptr_equal(bdev_find("z"), first);
	assert_ptr_equal(bdev_find(uuid), second);
	assert_ptr_equal(bdev_first(), first);
	assert_ptr_equal(bdev_next(first), second);
	assert_null(bdev_next(second));
	assert_int_equal(bdev_check_name("z", &error), -EEXIST);
	assert_int_equal(bdev_check_name("", &error), -EINVAL);
	assert_int_equal(bdev_check_name("two\nlines", &error), -EINVAL);
	assert_int_equal(bdev_register(&duplicate, &strict_module, "twin", NULL, &error), -EEXIST);
	assert_contains(error.message, "'z' has the same UUID");
	rig_delete(second);
	assert_null(bdev_find(uuid));
	assert_int_equal(bdev_lookup("ZVOL:zvol/a", &second, &error), -ENODEV);
}

static void a_deletion_waits_for_the_claimant_whose_io_goes_on(void **state)
{
	struct bdev *bdev = rig_ram_disk("disk", 8);
	struct bdev_claim rival = { .owner = "a rival" };
	struct error error;
	struct user user;
	int outcome = 0;

	user_open(&user, bdev);
	assert_int_equal(bdev_claim(bdev, &rival, &error), -EBUSY);
	assert_contains(error.message, "the test");
	bdev_delete(bdev, rig_note_done, &outcome);
	assert_true(user.removed);
	assert_null(bdev_find("disk"));
	rig_settle();
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 8, buffer), NVME_STATUS_SUCCESS);
	assert_int_equal(outcome, 0);
	user_close(&user);
	rig_until(outcome == 1);
}

static void bad_io_is_refused_at_submission(void **state)
{
	struct bdev *bdev = rig_ram_disk("disk", 8);
	struct request copy;
	struct user user;

	user_open(&user, bdev);
	assert_int_equal(user_do(&user, BDEV_IO_READ, 7, 1, buffer), NVME_STATUS_SUCCESS);
	assert_int_equal(user_do(&user, BDEV_IO_READ, 7, 2, buffer), -ERANGE);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, UINT64_MAX, 2, buffer), -ERANGE);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 0, buffer), -EINVAL);
	assert_int_equal(user_do(&user, BDEV_IO_COPY, 1, 2, NULL), -EINVAL);
	request_init(&copy, &user, BDEV_IO_COPY, 0, 2, NULL);
	copy.io.source_block = 7;
	request_submit(&copy, &user, 0);
	assert_int_equal(request_wait(&copy), -ERANGE);
	user_close(&user);

	bdev = &strict_disk((struct bdev){ .shared = true })->bdev;
	user_open(&user, bdev);
	assert_int_equal(user_do(&user, BDEV_IO_COMPARE_AND_WRITE, 0, 1, buffer), -EOPNOTSUPP);
	assert_int_equal(user_do(&user, BDEV_IO_UNMAP, 0, 1, NULL), -EOPNOTSUPP);
	user_close(&user);
	rig_delete(bdev);

	user_open(&user, &strict_disk((struct bdev){ .read_only = true })->bdev);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 1, buffer), -EROFS);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE_ZEROES, 0, 1, NULL), -EROFS);
	assert_int_equal(user_do(&user, BDEV_IO_FLUSH, 0, 0, NULL), NVME_STATUS_SUCCESS);
	user_close(&user);
}

static uint32_t random_limit(uint64_t *seed, uint32_t least, uint32_t most)
{
	return random_below(seed, 3) ? least + (uint32_t)random_below(seed, most - least) : 0;
}

static void split_io_keeps_to_any_limits_and_equals_the_model(void **state)
{
	for (uint64_t round = 0; round < 40; round++) {
		uint64_t seed = round;
		struct bdev description = { .io_types = random_below(&seed, BDEV_IO_BIT(BDEV_IO_COPY + 1)) };

		description.write_cache = random_below(&seed, 2);
		description.allows_write_cache = random_below(&seed, 2);
		description.serialize_overlap = random_below(&seed, 2);
		description.limits.boundary = random_limit(&seed, 1, 100);
		description.limits.max_segments = (uint16_t)random_limit(&seed, 2, 20);
		for (enum bdev_io_type type = 0; type < BDEV_IO_TYPES; type++)
			description.limits.max_blocks[type] = random_limit(&seed, 1, 70);

		struct bdev *bdev = &strict_disk(description)->bdev;

		check_against_model(bdev, round, 150);
		rig_delete(bdev);
	}
}

static void a_failed_child_fails_its_parent_and_stops_the_rest(void **state)
{
	struct strict_disk *disk =
		strict_disk((struct bdev){ .limits.boundary = 1, .limits.max_segments = 1 });
	struct request scattered;
	struct user user;

	disk->bad_block = 100;
	user_open(&user, &disk->bdev);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, BLOCKS, buffer), NVME_STATUS_WRITE_FAULT);
	assert_in_range(disk->writes, 100, 200);

	request_init(&scattered, &user, BDEV_IO_WRITE, 0, 1, buffer);
	scattered.iov[0] = scattered.iov[1] = (struct iovec){ buffer, 256 };
	scattered.io.iov_count = 2;
	request_submit(&scattered, &user, 0);
	assert_int_equal(request_wait(&scattered), NVME_STATUS_INVALID_FIELD);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 101, 1000, buffer), NVME_STATUS_SUCCESS);
	user_close(&user);
}

static void fua_becomes_one_flush_after_the_last_child(void **state)
{
	struct strict_disk *disk = strict_disk(
		(struct bdev){ .write_cache = true, .allows_write_cache = true, .limits.boundary = 1 });
	struct request request;
	struct user user;

	user_open(&user, &disk->bdev);
	request_init(&request, &user, BDEV_IO_WRITE, 0, 100, buffer);
	request.io.flags = BDEV_IO_FUA;
	request_submit(&request, &user, 0);
	assert_int_equal(request_wait(&request), NVME_STATUS_SUCCESS);
	assert_int_equal(request.io.type, BDEV_IO_WRITE);
	assert_int_equal(disk->flushes, 1);
	assert_int_equal(disk->writes_at_flush, 100);
	user_close(&user);
}

static void statistics_count_what_users_sent_on_all_reactors(void **state)
{
	struct strict_disk *disk = strict_disk((struct bdev){ .limits.boundary = 2 });
	struct bdev_stats stats;
	struct request request;
	struct user user;

	disk->bad_block = 100;
	user_open(&user, &disk->bdev);
	for (unsigned int i = 0; i < 10; i++) {
		request_init(&request, &user, BDEV_IO_READ, 0, 8, buffer);
		request_submit(&request, &user, i);
		assert_int_equal(request_wait(&request), NVME_STATUS_SUCCESS);
	}
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 100, 1, buffer), NVME_STATUS_WRITE_FAULT);
	user_close(&user);

	assert_true(bdev_get_channel_stats(&disk->bdev, 0, BDEV_RESET_NONE, &stats));
	assert_int_equal(stats.types[BDEV_IO_READ].operations, 10 / runtime_reactor_count());
	bdev_get_stats(&disk->bdev, BDEV_RESET_TOTALS, &stats);
	assert_int_equal(stats.types[BDEV_IO_READ].operations, 10);
	assert_int_equal(stats.types[BDEV_IO_READ].bytes, 10 * 8 * 512);
	assert_int_equal(stats.types[BDEV_IO_WRITE].operations, 0);
	bdev_get_stats(&disk->bdev, BDEV_RESET_ALL, &stats);
	assert_int_equal(stats.types[BDEV_IO_READ].operations, 0);
	assert_int_equal(stats.types[BDEV_IO_WRITE].errors, 1);
	bdev_get_stats(&disk->bdev, BDEV_RESET_NONE, &stats);
	assert_int_equal(stats.types[BDEV_IO_WRITE].errors, 0);
}

static void set_limit(struct bdev *bdev, enum qos_rate rate, uint64_t limit)
{
	struct qos_settings settings = { 0 };

	settings.rates[rate] = limit;
	assert_int_equal(bdev_set_qos(bdev, &settings, NULL), 0);
}

/* Returns how long it took, from before the limit was set. Only a lower bound holds on any machine. */
static uint64_t run_limited(struct user *user, enum qos_rate rate, uint64_t limit, enum bdev_io_type type)
{
	static struct request requests[101];
	uint64_t start = clock_now();

	set_limit(user->claim.bdev, rate, limit);
	rig_settle();
	for (unsigned int i = 0; i < ARRAY_SIZE(requests); i++) {
		request_init(&requests[i], user, type, 2UL * i, 2, buffer + 1024UL * i);
		request_submit(&requests[i], user, i);
	}
	for (unsigned int i = 0; i < ARRAY_SIZE(requests); i++)
		assert_int_equal(request_wait(&requests[i]), NVME_STATUS_SUCCESS);
	set_limit(user->claim.bdev, rate, 0);
	return clock_now() - start;
}

static void a_rate_limit_holds_over_all_reactors_together(void **state)
{
	struct user user;

	user_open(&user, rig_ram_disk("disk", BLOCKS));
	assert_true(run_limited(&user, QOS_OPERATIONS, 1000, BDEV_IO_READ) >= 100 * MILLISECOND);
	assert_true(run_limited(&user, QOS_BYTES, 1024000, BDEV_IO_WRITE) >= 100 * MILLISECOND);
	assert_true(run_limited(&user, QOS_READ_BYTES, 1024000, BDEV_IO_READ) >= 100 * MILLISECOND);
	user_close(&user);
}

static void held_writes_let_reads_pass_and_go_when_the_limit_or_the_bdev_does(void **state)
{
	struct bdev *bdev = rig_ram_disk("disk", BLOCKS);
	struct request held;
	struct user user;

	user_open(&user, bdev);
	for (int deletes = 0; deletes < 2; deletes++) {
		set_limit(bdev, QOS_WRITE_BYTES, 1);
		rig_settle();
		assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 8, buffer), NVME_STATUS_SUCCESS);
		request_init(&held, &user, BDEV_IO_WRITE, 0, 8, buffer);
		request_submit(&held, &user, 0);
		assert_int_equal(user_do(&user, BDEV_IO_READ, 0, 8, buffer), NVME_STATUS_SUCCESS);
		assert_false(held.ended);
		if (deletes)
			bdev_delete(bdev, NULL, NULL);
		else
			set_limit(bdev, QOS_WRITE_BYTES, GIB);
		assert_int_equal(request_wait(&held), NVME_STATUS_SUCCESS);
	}
	user_close(&user);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(bdevs_are_found_by_name_and_uuid_and_listed_in_order),
		rig_test(a_deletion_waits_for_the_claimant_whose_io_goes_on),
		rig_test(bad_io_is_refused_at_submission),
		rig_test(split_io_keeps_to_any_limits_and_equals_the_model),
		rig_test(a_failed_child_fails_its_parent_and_stops_the_rest),
		rig_test(fua_becomes_one_flush_after_the_last_child),
		rig_test(statistics_count_what_users_sent_on_all_reactors),
		rig_test(a_rate_limit_holds_over_all_reactors_together),
		rig_test(held_writes_let_reads_pass_and_go_when_the_limit_or_the_bdev_does),
	};

	return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
