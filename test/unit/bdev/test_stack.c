/* Bdevs on several bases, I/O from the control thread, and examining. */
#include "gated_disk.h"

#include <errno.h>
#include <stdlib.h>

#include "bdev/examine.h"
#include "bdev/stack.h"
#include "module/null.h"
#include "module/split.h"

static char buffer[512];

struct control_request {
	struct bdev_control_io control_io;
	struct iovec iov;
	bool ended;
};

static void note_end(struct bdev_control_io *control_io)
{
	container_of(control_io, struct control_request, control_io)->ended = true;
	reactor_quit(runtime_control());
}

static void start_control_io(struct control_request *request, struct bdev *bdev, enum bdev_io_type type,
			     uint64_t block)
{
	*request = (struct control_request){
		.control_io.io = { .type = type, .iov_count = 1, .block_count = 1, .block = block },
		.iov = { buffer, sizeof(buffer) },
	};
	request->control_io.io.iov = &request->iov;
	bdev_submit_from_control(bdev, &request->control_io, note_end);
}

static int control_io_wait(const struct control_request *request)
{
	rig_until(request->ended);
	return (int)nvme_status_code(request->control_io.io.status);
}

/* A pair sends even blocks to its first base, and odd ones to its second. The test ends its `close`. */

static struct {
	uint32_t removed_bases;
	bool is_closing;
	bool has_stopped;
} seen;

static void child_done(void *io, int status)
{
	bdev_io_complete(io, (enum nvme_status)status);
}

static void pair_submit(void *state, struct bdev_io *io)
{
	int result = bdev_submit_child(io->channel, io->block % 2, io, child_done, io);

	if (result < 0)
		bdev_io_fail(io, result);
}

static void note_base_removed(void *user, unsigned int base)
{
	seen.removed_bases |= 1U << base;
}

static void note_close(void *user)
{
	seen.is_closing = true;
}

static void note_stop(void *user)
{
	seen.has_stopped = true;
}

static const struct bdev_module fragile = { .name = "fragile", .ops.submit = pair_submit };
static const struct bdev_module redundant = {
	.name = "redundant",
	.ops.submit = pair_submit,
	.ops.base_removed = note_base_removed,
	.ops.close = note_close,
	.ops.stop = note_stop,
};

static struct bdev *make_pair(const struct bdev_module *module, const char *first, const char *second)
{
	struct bdev *pair = malloc(sizeof(*pair));
	struct error error;

	memset(&seen, 0, sizeof(seen));
	bdev_inherit(pair, bdev_find(first), &(struct uuid){ 0 }, module->name);
	if (bdev_register(pair, module, "pair", (const char *[]){ first, second, NULL }, &error) == 0)
		return pair;
	free(pair);
	return NULL;
}

static void end_close(struct bdev *pair)
{
	rig_until(seen.is_closing);
	assert_false(seen.has_stopped);
	bdev_closed(pair);
	rig_until(seen.has_stopped);
}

static void a_creation_that_cannot_claim_every_base_claims_none(void **state)
{
	struct gated_disk *a = gated_disk("a");
	struct user user;

	user_open(&user, &gated_disk("taken")->bdev);
	assert_null(make_pair(&fragile, "a", "taken"));
	assert_null(make_pair(&fragile, "a", "missing"));
	assert_null(make_pair(&fragile, "a", "a"));
	assert_null(a->bdev.claim);
	user_close(&user);
}

static void a_bdev_without_base_removed_goes_with_any_base(void **state)
{
	struct gated_disk *a = gated_disk("a"), *b = gated_disk("b");

	assert_non_null(make_pair(&fragile, "a", "b"));
	rig_delete(&b->bdev);
	assert_null(bdev_find("pair"));
	assert_null(a->bdev.claim);
}

static void a_lost_base_ends_its_io_and_goes_while_the_other_serves(void **state)
{
	struct gated_disk *a = gated_disk("a"), *b = gated_disk("b");
	struct bdev *pair = make_pair(&redundant, "a", "b");
	struct request held;
	struct user user;
	int deleted = 0;

	user_open(&user, pair);
	gated_hold(b, BDEV_ALL_TYPES);
	start_io(&held, &user, 1, BDEV_IO_WRITE, 1, 1, buffer);
	rig_until(b->held == 1);
	bdev_delete(&b->bdev, rig_note_done, &deleted);
	assert_int_equal(seen.removed_bases, 1 << 1);
	assert_null(bdev_base(pair, 1));
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 1, 1, buffer), NVME_STATUS_INTERNAL_ERROR);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 1, buffer), NVME_STATUS_SUCCESS);
	let_it_run();
	assert_false(deleted);
	gated_hold(b, 0);
	assert_int_equal(request_wait(&held), NVME_STATUS_SUCCESS);
	rig_until(deleted);
	user_close(&user);

	user_open(&user, pair);
	assert_int_equal(user_do(&user, BDEV_IO_WRITE, 0, 1, buffer), NVME_STATUS_SUCCESS);
	bdev_delete(&a->bdev, NULL, NULL);
	assert_true(user.removed);
	assert_int_equal(seen.removed_bases, 1 << 1);
	user_close(&user);
	end_close(pair);
}

static void a_bdev_may_be_deleted_while_it_loses_a_base(void **state)
{
	struct gated_disk *a = gated_disk("a"), *b = gated_disk("b");
	struct bdev *pair = make_pair(&redundant, "a", "b");
	struct control_request held;

	gated_hold(b, BDEV_ALL_TYPES);
	start_control_io(&held, &b->bdev, BDEV_IO_WRITE, 0);
	bdev_delete(&b->bdev, NULL, NULL);
	bdev_delete(pair, NULL, NULL);
	let_it_run();
	assert_false(seen.is_closing);
	gated_hold(b, 0);
	end_close(pair);
	assert_int_equal(control_io_wait(&held), NVME_STATUS_SUCCESS);
	assert_null(a->bdev.claim);
}

static void shutdown_waits_for_a_close_that_writes_to_every_base(void **state)
{
	struct gated_disk *bases[] = { gated_disk("a"), gated_disk("b") };
	struct bdev *pair = make_pair(&redundant, "a", "b");
	struct control_request write;
	int outcome = 0;

	bdev_delete_all(rig_note_done, &outcome);
	rig_until(seen.is_closing);
	buffer[0] = 'x';
	for (unsigned int i = 0; i < ARRAY_SIZE(bases); i++) {
		start_control_io(&write, bdev_base(pair, i), BDEV_IO_WRITE, 7);
		assert_int_equal(control_io_wait(&write), NVME_STATUS_SUCCESS);
		assert_int_equal(bases[i]->data[7][0], 'x');
	}
	assert_int_equal(seen.removed_bases, 0);
	assert_false(outcome);
	end_close(pair);
	rig_until(outcome);
}

static void a_seek_passes_through_a_layer(void **state)
{
	struct bdev_null_options options = { .name = "null", .block_count = 200, .block_size = 512 };
	struct bdev *null;
	struct error error;
	struct user user;

	assert_int_equal(bdev_null_create(&options, &null, &error), 0);
	assert_int_equal(bdev_split_create(null, 2, 0, &error), 0);
	user_open(&user, bdev_find("nullp1"));
	assert_int_equal(user_seek(&user, BDEV_IO_SEEK_DATA, 5, 95), 100);
	assert_int_equal(user_seek(&user, BDEV_IO_SEEK_HOLE, 5, 95), 5);
	user_close(&user);
}

static void control_io_reports_a_refusal_as_a_status_and_leaves_no_channel(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct control_request read;

	start_control_io(&read, &disk->bdev, BDEV_IO_READ, GATED_BLOCKS);
	assert_false(read.ended);
	assert_int_equal(control_io_wait(&read), NVME_STATUS_LBA_OUT_OF_RANGE);
	assert_int_equal(disk->channels, 0);
}

static void control_io_keeps_a_deleted_bdev_open(void **state)
{
	struct gated_disk *disk = gated_disk("disk");
	struct control_request read;
	int deleted = 0;

	gated_hold(disk, BDEV_ALL_TYPES);
	start_control_io(&read, &disk->bdev, BDEV_IO_READ, 0);
	bdev_delete(&disk->bdev, rig_note_done, &deleted);
	let_it_run();
	assert_false(deleted);
	gated_hold(disk, 0);
	assert_int_equal(control_io_wait(&read), NVME_STATUS_SUCCESS);
	rig_until(deleted);
}

/* The test ends each examiner's turn. */

static struct bdev_examiner examiners[2];
static unsigned int turns[ARRAY_SIZE(examiners)];

static void count_turn(const struct bdev_examiner *examiner, struct bdev *bdev)
{
	turns[examiner - examiners]++;
}

static int add_examiners(void **state)
{
	for (size_t i = 0; i < ARRAY_SIZE(examiners); i++) {
		turns[i] = 0;
		examiners[i].examine = count_turn;
		bdev_add_examiner(&examiners[i]);
	}
	return 0;
}

static int remove_examiners(void **state)
{
	rig_delete_all(state);
	for (size_t i = 0; i < ARRAY_SIZE(examiners); i++)
		bdev_remove_examiner(&examiners[i]);
	return 0;
}

static void examiners_take_turns_until_the_bdev_is_claimed(void **state)
{
	struct bdev *bdev = &gated_disk("free")->bdev;
	struct user user;

	for (size_t i = 0; i < ARRAY_SIZE(examiners); i++) {
		assert_int_equal(turns[i], 0);
		rig_until(turns[i] == 1);
		assert_true(bdev_is_examining());
		bdev_examine_done(bdev);
	}
	rig_until(!bdev_is_examining());

	bdev = &gated_disk("claimed")->bdev;
	rig_until(turns[0] == 2);
	user_open(&user, bdev);
	bdev_examine_done(bdev);
	rig_until(!bdev_is_examining());
	assert_int_equal(turns[1], 1);
	user_close(&user);
}

static void shutdown_waits_for_an_examiner_who_can_read_but_not_stack(void **state)
{
	struct bdev *bdev = &gated_disk("disk")->bdev;
	struct control_request read;
	struct error error;
	int outcome = 0;

	rig_until(turns[0] == 1);
	bdev_delete_all(rig_note_done, &outcome);
	let_it_run();
	start_control_io(&read, bdev, BDEV_IO_READ, 0);
	assert_int_equal(control_io_wait(&read), NVME_STATUS_SUCCESS);
	assert_int_equal(bdev_check_unclaimed(bdev, &error), -ENODEV);
	assert_false(outcome);
	bdev_examine_done(bdev);
	rig_until(outcome);
	assert_int_equal(turns[1], 0);
}

#define examine_test(function) cmocka_unit_test_setup_teardown(function, add_examiners, remove_examiners)

int main(void)
{
	const struct CMUnitTest tests[] = {
		rig_test(a_creation_that_cannot_claim_every_base_claims_none),
		rig_test(a_bdev_without_base_removed_goes_with_any_base),
		rig_test(a_lost_base_ends_its_io_and_goes_while_the_other_serves),
		rig_test(a_bdev_may_be_deleted_while_it_loses_a_base),
		rig_test(shutdown_waits_for_a_close_that_writes_to_every_base),
		rig_test(a_seek_passes_through_a_layer),
		rig_test(control_io_reports_a_refusal_as_a_status_and_leaves_no_channel),
		rig_test(control_io_keeps_a_deleted_bdev_open),
		examine_test(examiners_take_turns_until_the_bdev_is_claimed),
		examine_test(shutdown_waits_for_an_examiner_who_can_read_but_not_stack),
	};

	return cmocka_run_group_tests(tests, rig_start, rig_stop);
}
