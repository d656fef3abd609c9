/* What the core adds for a module that may tear blocks, or lose writes. */
#include "gated_disk.h"

#define READS BDEV_IO_BIT(BDEV_IO_READ)
#define WRITES BDEV_IO_BIT(BDEV_IO_WRITE)

static char data[GATED_BLOCKS * 512];
static char buffer[GATED_BLOCKS * 512];

struct extent {
	enum bdev_io_type type;
	uint64_t block;
	uint32_t count;
};

/* Short ones near the boundaries of regions, and some long ones. */
static struct extent random_extent(uint64_t *seed)
{
	uint32_t count = 1 + (uint32_t)random_below(seed, random_below(seed, 4) ? 4 : 400);
	uint64_t block = 254 * random_below(seed, 3) + random_below(seed, 8);

	return (struct extent){ random_below(seed, 2) ? BDEV_IO_READ : BDEV_IO_WRITE, block, count };
}

static void an_io_waits_exactly_if_it_conflicts_with_an_earlier_one(void **state)
{
	struct gated_disk *disk = gated_disk_like("disk", (struct bdev){ .serialize_overlap = true });
	uint64_t seed = 1;
	struct user user;

	user_open(&user, &disk->bdev);
	for (unsigned int round = 0; round < 100; round++) {
		struct extent a = random_extent(&seed), b = random_extent(&seed);
		bool conflict = (a.type == BDEV_IO_WRITE || b.type == BDEV_IO_WRITE) &&
				a.block < b.block + b.count && b.block < a.block + a.count;
		struct request first, second;

		gated_hold(disk, READS | WRITES);
		start_io(&first, &user, 0, a.type, a.block, a.count, data);
		rig_until(disk->held == 1);
		start_io(&second, &user, round, b.type, b.block, b.count, buffer);
		rig_settle();
		assert_int_equal(disk->held, conflict ? 1 : 2);
		gated_hold(disk, 0);
		assert_int_equal(request_wait(&first) | request_wait(&second), NVME_STATUS_SUCCESS);
	}
	user_close(&user);
}

static void a_later_read_does_not_pass_a_write_that_waits(void **state)
{
	struct gated_disk *disk = gated_disk_like("disk", (struct bdev){ .serialize_overlap = true });
	struct request read, write, later;
	char written[512], found[512];
	struct user user;

	memset(written, 'w', sizeof(written));
	user_open(&user, &disk->bdev);
	gated_hold(disk, READS);
	start_io(&read, &user, 0, BDEV_IO_READ, 7, 1, buffer);
	rig_until(disk->held == 1);
	start_io(&write, &user, 1, BDEV_IO_WRITE, 7, 1, written);
	rig_settle();
	start_io(&later, &user, 0, BDEV_IO_READ, 7, 1, found);
	rig_settle();
	assert_int_equal(disk->held, 1);
	gated_hold(disk, 0);
	rig_until(read.ended && write.ended && later.ended);
	assert_int_equal(buffer[0], 0);
	assert_memory_equal(found, written, sizeof(found));
	user_close(&user);
}

static void every_kind_of_write_is_flushed_before_it_completes(void **state)
{
	static const enum bdev_io_type types[] = { BDEV_IO_WRITE, BDEV_IO_WRITE_ZEROES, BDEV_IO_COPY };
	struct gated_disk *disk = gated_disk_like("disk", (struct bdev){ .write_cache = true });
	struct user user;

	assert_false(disk->bdev.write_cache);
	user_open(&user, &disk->bdev);
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct request request;

		gated_hold(disk, BDEV_IO_BIT(BDEV_IO_FLUSH));
		start_io(&request, &user, 0, types[i], 0, 1, types[i] == BDEV_IO_WRITE ? data : NULL);
		rig_until(disk->held == 1);
		assert_false(request.ended);
		gated_hold(disk, 0);
		assert_int_equal(request_wait(&request), NVME_STATUS_SUCCESS);
		assert_int_equal(request.io.flags, 0);
	}
	disk->failed_types = BDEV_IO_BIT(BDEV_IO_FLUSH);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 1, data), NVME_STATUS_WRITE_FAULT);
	user_close(&user);
}

static void an_allowed_cache_is_flushed_only_on_request(void **state)
{
	struct gated_disk *disk =
		gated_disk_like("disk", (struct bdev){ .write_cache = true, .allows_write_cache = true });
	struct user user;

	user_open(&user, &disk->bdev);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 1, data), NVME_STATUS_SUCCESS);
	assert_int_equal(disk->flushes, 0);
	assert_int_equal(user_do(&user, BDEV_IO_FLUSH, 0, 0, NULL), NVME_STATUS_SUCCESS);
	assert_int_equal(disk->flushes, 1);
	user_close(&user);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(an_io_waits_exactly_if_it_conflicts_with_an_earlier_one),
		rig_test(a_later_read_does_not_pass_a_write_that_waits),
		rig_test(every_kind_of_write_is_flushed_before_it_completes),
		rig_test(an_allowed_cache_is_flushed_only_on_request),
	};

	return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
