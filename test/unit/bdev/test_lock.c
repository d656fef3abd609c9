/* Drains, range locks and quiescing. */
#include "gated_disk.h"

#include <errno.h>

#define READS BDEV_IO_BIT(BDEV_IO_READ)
#define WRITES BDEV_IO_BIT(BDEV_IO_WRITE)

static char zeros[16 * 512];
static char buffer[16 * 512];

static void a_drain_waits_for_earlier_io_on_every_reactor(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct test_drain drain;
	struct request write;
	struct user user;

	start_draining(&drain, &disk->bdev);
	rig_until(drain.has_ended);
	user_open(&user, &disk->bdev);
	for (unsigned int reactor = 0; reactor < RIG_REACTORS; reactor++) {
		gated_hold(disk, WRITES);
		start_io(&write, &user, reactor, BDEV_IO_WRITE, 0, 1, zeros);
		start_draining(&drain, &disk->bdev);
		let_it_run();
		assert_false(drain.has_ended);
		gated_hold(disk, 0);
		rig_until(drain.has_ended);
		assert_int_equal(request_wait(&write), NVME_STATUS_SUCCESS);
	}
	user_close(&user);
}

static void a_drain_neither_holds_nor_waits_for_later_io(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct request earlier, later;
	struct test_drain drain;
	struct user user;

	user_open(&user, &disk->bdev);
	gated_hold(disk, READS | WRITES);
	start_io(&earlier, &user, 1, BDEV_IO_WRITE, 0, 1, zeros);
	start_draining(&drain, &disk->bdev);
	let_it_run();
	start_io(&later, &user, 1, BDEV_IO_READ, 0, 1, buffer);
	rig_until(disk->held == 2);
	gated_hold(disk, READS);
	rig_until(drain.has_ended);
	assert_false(later.ended);
	gated_hold(disk, 0);
	rig_until(earlier.ended && later.ended);
	user_close(&user);
}

static void (*last_step_done)(struct bdev_io *io);

static void write_next(struct bdev_io *io)
{
	io->type = BDEV_IO_WRITE;
	io->done = last_step_done;
	bdev_resubmit(io);
}

static void a_drain_waits_for_every_step_of_a_resubmitted_io(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct test_drain drain;
	struct request request;
	struct user user;

	user_open(&user, &disk->bdev);
	gated_hold(disk, READS);
	request_init(&request, &user, BDEV_IO_READ, 0, 1, buffer);
	last_step_done = request.io.done;
	request.io.done = write_next;
	request_submit(&request, &user, 0);
	start_draining(&drain, &disk->bdev);
	let_it_run();
	gated_hold(disk, WRITES);
	let_it_run();
	assert_false(drain.has_ended);
	gated_hold(disk, 0);
	rig_until(drain.has_ended);
	assert_int_equal(request_wait(&request), NVME_STATUS_SUCCESS);
	user_close(&user);
}

static void note_control_io(struct bdev_control_io *control_io)
{
	control_io->done = NULL;
}

static void a_drain_ends_when_the_last_io_closes_its_channel(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct bdev_control_io flush = { .io.type = BDEV_IO_FLUSH };
	struct test_drain drain;

	gated_hold(disk, BDEV_ALL_TYPES);
	bdev_submit_from_control(&disk->bdev, &flush, note_control_io);
	start_draining(&drain, &disk->bdev);
	let_it_run();
	assert_false(drain.has_ended);
	gated_hold(disk, 0);
	rig_until(drain.has_ended && !flush.done);
	assert_int_equal(disk->channels, 0);
}

static void a_lock_waits_only_for_writes_to_its_blocks(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct test_lock beside, over;
	struct request read, write;
	struct user user;

	user_open(&user, &disk->bdev);
	gated_hold(disk, READS | WRITES);
	start_io(&read, &user, 0, BDEV_IO_READ, 0, 16, buffer);
	start_io(&write, &user, 1, BDEV_IO_WRITE, 8, 8, zeros);
	start_locking(&beside, &disk->bdev, 0, 8);
	start_locking(&over, &disk->bdev, 15, 1);
	rig_until(beside.is_held);
	let_it_run();
	assert_false(over.is_held);
	gated_hold(disk, READS);
	unlock(&over);
	unlock(&beside);
	gated_hold(disk, 0);
	rig_until(read.ended && write.ended);
	user_close(&user);
}

static void a_lock_holds_only_the_writes_of_others_to_its_blocks(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct request held[RIG_REACTORS], own;
	struct test_lock lock;
	struct user user;

	/* The channels are made while the lock is in force. */
	start_locking(&lock, &disk->bdev, 8, 8);
	rig_until(lock.is_held);
	user_open(&user, &disk->bdev);
	start_io(&held[0], &user, 0, BDEV_IO_WRITE, 7, 2, zeros);
	start_io(&held[1], &user, 1, BDEV_IO_WRITE_ZEROES, 15, 2, NULL);
	assert_int_equal(user_do(&user, BDEV_IO_READ, 8, 8, buffer), NVME_STATUS_SUCCESS);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 8, zeros), NVME_STATUS_SUCCESS);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 16, 8, zeros), NVME_STATUS_SUCCESS);
	request_init(&own, &user, BDEV_IO_WRITE, 8, 8, zeros);
	own.holds_lock = true;
	request_submit(&own, &user, 1);
	assert_int_equal(request_wait(&own), NVME_STATUS_SUCCESS);
	let_it_run();
	assert_false(held[0].ended || held[1].ended);
	unlock(&lock);
	rig_until(held[0].ended && held[1].ended);
	user_close(&user);
}

static void a_lock_may_reach_to_the_end_of_any_bdev(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct test_lock lock;
	struct request write;
	struct user user;

	user_open(&user, &disk->bdev);
	start_locking(&lock, &disk->bdev, 8, UINT64_MAX);
	rig_until(lock.is_held);
	start_io(&write, &user, 0, BDEV_IO_WRITE, 100, 1, zeros);
	let_it_run();

	bool was_held = !write.ended;

	unlock(&lock);
	rig_until(write.ended);
	user_close(&user);
	assert_true(was_held);
}

static void locks_that_overlap_or_are_too_many_are_granted_in_order(void **state)
{
	struct bdev *bdev = &gated_disk("disk")->bdev;
	static struct test_lock locks[100];

	for (unsigned int overlap = 0; overlap < 2; overlap++) {
		for (unsigned int i = 0; i < ARRAY_SIZE(locks); i++)
			start_locking(&locks[i], bdev, i, 1 + overlap);
		rig_until(locks[0].is_held);
		let_it_run();
		assert_int_equal(locks[1].is_held, !overlap);
		assert_false(locks[ARRAY_SIZE(locks) - 1].is_held);
		for (unsigned int i = 0; i < ARRAY_SIZE(locks); i++)
			unlock(&locks[i]);
	}
}

/* Otherwise locks on two of its blocks could take turns, and hold it for ever. */
static void a_held_write_goes_before_every_later_lock(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct test_lock first, later;
	struct request write;
	struct user user;

	user_open(&user, &disk->bdev);
	start_locking(&first, &disk->bdev, 0, 1);
	rig_until(first.is_held);
	start_io(&write, &user, 1, BDEV_IO_WRITE, 0, 2, zeros);
	start_locking(&later, &disk->bdev, 1, 1);
	let_it_run();
	unlock(&first);
	rig_until(later.is_held);
	let_it_run();

	bool went_first = write.ended;

	unlock(&later);
	rig_until(write.ended);
	user_close(&user);
	assert_true(went_first);
}

static void cancel_on_reactor(struct message *message)
{
	struct request *request = container_of(message, struct request, message);

	request->result = bdev_cancel_locked_out(&request->io) ? -ECANCELED : 0;
}

static void cancelling_a_held_write_wakes_the_lock_and_the_drain_that_wait_for_it(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct test_lock first, later;
	struct test_drain drain;
	struct request write;
	struct user user;

	user_open(&user, &disk->bdev);
	start_locking(&first, &disk->bdev, 0, 1);
	rig_until(first.is_held);
	start_io(&write, &user, 1, BDEV_IO_WRITE, 0, 2, zeros);
	start_locking(&later, &disk->bdev, 1, 1);
	start_draining(&drain, &disk->bdev);
	let_it_run();
	assert_false(later.is_held || drain.has_ended);
	reactor_send(write.channel->reactor, &write.message, cancel_on_reactor);
	rig_until(later.is_held && drain.has_ended);
	assert_int_equal(write.result, -ECANCELED);
	unlock(&first);
	unlock(&later);
	assert_false(write.ended);
	user_close(&user);
}

static void a_quiesced_module_has_no_io_of_any_type(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct request earlier, read, flush;
	struct test_lock lock;
	struct user user;

	user_open(&user, &disk->bdev);
	gated_hold(disk, READS);
	start_io(&earlier, &user, 1, BDEV_IO_READ, 0, 1, buffer);
	start_quiescing(&lock, &disk->bdev);
	let_it_run();
	assert_false(lock.is_held);
	gated_hold(disk, 0);
	rig_until(lock.is_held && earlier.ended);
	start_io(&read, &user, 0, BDEV_IO_READ, 0, 1, buffer);
	start_io(&flush, &user, 1, BDEV_IO_FLUSH, 0, 0, NULL);
	let_it_run();
	assert_false(read.ended || flush.ended);
	unlock(&lock);
	rig_until(read.ended && flush.ended);
	user_close(&user);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_drain_waits_for_earlier_io_on_every_reactor),
		rig_test(a_drain_neither_holds_nor_waits_for_later_io),
		rig_test(a_drain_waits_for_every_step_of_a_resubmitted_io),
		rig_test(a_drain_ends_when_the_last_io_closes_its_channel),
		rig_test(a_lock_waits_only_for_writes_to_its_blocks),
		rig_test(a_lock_holds_only_the_writes_of_others_to_its_blocks),
		rig_test(a_lock_may_reach_to_the_end_of_any_bdev),
		rig_test(locks_that_overlap_or_are_too_many_are_granted_in_order),
		rig_test(a_held_write_goes_before_every_later_lock),
		rig_test(cancelling_a_held_write_wakes_the_lock_and_the_drain_that_wait_for_it),
		rig_test(a_quiesced_module_has_no_io_of_any_type),
	};

	return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
