/*
 * Moving a namespace to another bdev. A mirror of the two that saves nothing takes the namespace's I/O, and
 * rebuilds the destination. Then one change of the saved state makes that the disk. Until the change is saved
 * the source has every write, and from before it is saved the destination has. So hosts need not wait for a
 * destination that is slow: the mirror drops it, and it catches up when it has answered.
 */
#include "module/raid/move.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/origin.h"
#include "control/create.h"
#include "control/owner.h"
#include "control/phase.h"
#include "control/result.h"
#include "control/state.h"
#include "module/raid/array.h"
#include "module/raid/move_switch.h"
#include "nvmf/redirect.h"
#include "util/log.h"
#include "util/text.h"

#define ZEROES_SIZE (64 * MIB)
#define ENDED_MOVES_KEPT 32
#define UPGRADE_POLL (10 * MILLISECOND)

/* By then a bdev that cannot be read has failed the move. One that holds older I/O only delays it. */
#define ANSWER_TIMEOUT (RAID_DISK_TIMEOUT + SECOND)

enum move_step {
	MOVE_OPENING,
	MOVE_ZEROING, /* What the destination has beyond the source's size. */
	MOVE_ENTERING,
	MOVE_COPYING,
	MOVE_SAVING,
	MOVE_LEAVING,
	MOVE_RELEASING,
	MOVE_ENDED,
};

struct move {
	struct list link;
	char names[2][BDEV_NAME_SIZE];
	char nqn[NVME_NQN_SIZE];
	uint32_t nsid;
	bool is_forced;
	enum move_step step;
	struct error error; /* -ECANCELED after a cancellation. */
	struct call *call;  /* The one that started it, until it is answered. */
	struct timer answer_timer;

	struct raid *array;
	struct bdev *destination;
	struct bdev_claim filter_claim;
	struct redirect redirect;
	struct move_switch change;
	uint64_t zeroed_to;
	uint64_t copied_bytes;
};

static struct list moves = LIST_INITIALIZER(moves);

static struct move *move_of(struct redirect *redirect)
{
	return container_of(redirect, struct move, redirect);
}

static void answer(struct move *move)
{
	struct call *call = move->call;

	move->call = NULL;
	timer_stop(&move->answer_timer);
	if (call)
		call_done(call, move->error.code ? &move->error : NULL);
}

static void answer_anyway(struct timer *timer)
{
	answer(container_of(timer, struct move, answer_timer));
}

/* Takes effect at the next look, unless the change is being saved by then. */
static void fail(struct move *move, int code, const char *cause)
{
	if (!move->error.code && move->step < MOVE_SAVING)
		error_format(&move->error, code, "%s", cause);
	raid_wake(move->array);
}

/* The end */

static void report_end(struct move *move)
{
	move->step = MOVE_ENDED;
	if (move->error.code && (move->change.is_saved || move->change.is_in_doubt))
		log_warning("namespace %u of %s has left bdev '%s': %s", move->nsid, move->nqn,
			    move->names[SOURCE], move->error.message);
	else if (move->error.code)
		log_warning("bdev '%s' stays where it is, and has not moved to bdev '%s': %s",
			    move->names[SOURCE], move->names[DESTINATION], move->error.message);
	else
		log_notice("namespace %u of %s has moved from bdev '%s' to bdev '%s'", move->nsid, move->nqn,
			   move->names[SOURCE], move->names[DESTINATION]);
}

static void released(void *context, const struct error *unused)
{
	struct move *move = context;

	move->array = NULL;
	report_end(move);
	answer(move);
	if (!list_is_linked(&move->link))
		free(move);
}

static void left(struct redirect *redirect, int result)
{
	struct move *move = move_of(redirect);

	move->step = MOVE_RELEASING;
	move->copied_bytes = move->array->process.copied_bytes;
	move->array->changed = NULL;
	raid_delete(move->array, released, move);
	if (move->filter_claim.bdev)
		bdev_release(&move->filter_claim);
}

static void leave(struct move *move, uint32_t kept)
{
	struct raid *array = move->array;
	struct raid_disk *disk = array->members[kept].disk;
	struct bdev *bdev = kept == SOURCE ? move->redirect.origin : move->destination;

	move->step = MOVE_LEAVING;
	array->holds_process = true;
	array->timeout = array->options.timeout;
	array->late_members = 0;
	/* The namespace is being removed, and the destination may be the disk. The source must not go on. */
	array->is_cut_off = kept == SOURCE && (move->change.is_saved || move->change.is_in_doubt);
	if (!array->is_cut_off)
		array->pinned_members = RAID_BIT(kept);
	if (array->has_record)
		raid_drop(array, !kept, "the move has ended");
	raid_take_held_requests(array);
	if (kept == DESTINATION)
		bdev_release(&disk->claim);
	redirect_end(&move->redirect, bdev, left);
}

/* Saving */

static void namespace_removed(struct redirect *redirect)
{
	fail(move_of(redirect), -ECANCELED,
	     bdev_is_shutting_down() ? "the target was stopped" : "its namespace was removed");
}

/* The source is the disk again, so the destination can be dropped, and can catch up for another switch. */
static void resume_copy(struct move *move)
{
	struct raid *array = move->array;

	move->step = MOVE_COPYING;
	array->pinned_members = RAID_BIT(SOURCE);
	raid_drop_late(array, DESTINATION, array->timeout);
	raid_take_held_requests(array);
	if (move->redirect.is_removed)
		namespace_removed(&move->redirect);
}

static void switched(struct move_switch *change)
{
	struct move *move = container_of(change, struct move, change);

	if (move->error.code)
		leave(move, SOURCE);
	else if (change->is_saved)
		leave(move, DESTINATION);
	else
		resume_copy(move);
}

static void save(struct move *move)
{
	move->step = MOVE_SAVING;
	move->change = (struct move_switch){ .array = move->array,
					     .redirect = &move->redirect,
					     .destination = move->destination,
					     .destination_name = move->names[DESTINATION],
					     .nqn = move->nqn,
					     .nsid = move->nsid,
					     .error = &move->error,
					     .done = switched };
	move_switch_start(&move->change);
}

/* An upgrade hands the namespace over on the bdev that it has now, and the saved state must agree. */
static void save_unless_upgrading(struct move *move)
{
	if (phase_is_upgrading())
		raid_wake_at(move->array, runtime_control()->now + UPGRADE_POLL);
	else
		save(move);
}

/* The steps before */

static void entered(struct redirect *redirect, int result)
{
	struct move *move = move_of(redirect);

	move->step = MOVE_COPYING;
	move->array->holds_process = result < 0;
	if (result < 0)
		fail(move, result, strerror(-result));
	else if (!move->error.code)
		answer(move);
	raid_wake(move->array);
}

/* Hosts will see those blocks, which may hold anybody's data. */
static void zero_the_rest(struct move *move, struct raid_disk *disk)
{
	const struct bdev *bdev = disk->bdev;
	uint64_t length = MIN(bdev->block_count * bdev->block_size - move->zeroed_to, ZEROES_SIZE);

	if (disk->io)
		return;
	if (disk->io_status) {
		fail(move, -EIO, "the destination has failed a write");
	} else if (length > 0) {
		raid_disk_io(disk, BDEV_IO_WRITE_ZEROES, move->zeroed_to, NULL, length);
		move->zeroed_to += length;
		answer(move);
	} else {
		move->step = MOVE_ENTERING;
		raid_move_timeout_start(move->array);
		redirect_through(&move->redirect, move->array->bdev, entered);
	}
}

static void on_filter_event(struct bdev_claim *claim, enum bdev_event event)
{
	raid_wake(container_of(claim, struct move, filter_claim)->array);
}

static void take_filter(struct move *move)
{
	struct raid *array = move->array;
	struct error error;

	move->filter_claim = (struct bdev_claim){ .owner = array->owner, .event = on_filter_event };
	move->zeroed_to = array->record.block_count * array->record.block_size;
	move->step = MOVE_ZEROING;
	if (bdev_claim(array->bdev, &move->filter_claim, &error) < 0)
		fail(move, error.code, error.message);
	else if (!move->is_forced && !array->members[DESTINATION].disk->starts_with_zeros)
		fail(move, -EEXIST, "the destination holds data; give --force to overwrite it");
	else if (!bdev_is_deleted(move->destination))
		bdev_note_host_data(move->destination);
}

/* It has been dropped. */
static void wait_for_destination(struct move *move)
{
	struct raid *array = move->array;
	const struct raid_member *member = &array->members[DESTINATION];
	uint64_t deadline = member->late_since + array->options.timeout;
	bool is_gone = bdev_find(move->names[DESTINATION]) != move->destination;
	char cause[ERROR_MESSAGE_SIZE];

	if (member->late_since && !is_gone && !array->refusal.code && move->step == MOVE_COPYING &&
	    runtime_control()->now < deadline) {
		raid_wake_at(array, deadline);
		return;
	}
	snprintf(cause, sizeof(cause), "the destination was lost: %s",
		 is_gone ? "its bdev is gone" : member->cause);
	fail(move, -EIO, cause);
}

static void notice_failure(struct move *move)
{
	const struct raid *array = move->array;

	if (array->refusal.code && move->step == MOVE_OPENING) {
		fail(move, array->refusal.code, array->refusal.message);
	} else if (array->process.cause[0]) {
		fail(move, -EIO, array->process.cause);
	} else if (move->step == MOVE_OPENING) {
		if (array->cause[0])
			fail(move, -ENODEV, array->cause);
		else if (runtime_control()->now >= array->disk_deadline)
			fail(move, -ETIMEDOUT, "one of the two bdevs does not answer");
		raid_wake_at(move->array, array->disk_deadline);
	} else if (!array->members[DESTINATION].disk) {
		wait_for_destination(move);
	} else if (move->redirect.origin->block_count != array->record.block_count) {
		fail(move, -EINVAL, "it was resized meanwhile");
	}
}

static void look_at(struct raid *array)
{
	struct move *move = array->user;

	if (move->step == MOVE_SAVING)
		move_switch_advance(&move->change);
	if (move->step == MOVE_ENTERING || move->step >= MOVE_SAVING)
		return;
	if (!move->error.code)
		notice_failure(move);
	if (move->step == MOVE_OPENING && array->state == RAID_ONLINE && !move->error.code &&
	    array->members[DESTINATION].disk)
		take_filter(move);
	if (move->error.code)
		leave(move, SOURCE);
	else if (move->step == MOVE_ZEROING)
		zero_the_rest(move, array->members[DESTINATION].disk);
	else if (move->step == MOVE_COPYING &&
		 array->record.entries[DESTINATION].state == RAID_MEMBER_IN_SYNC && !bdev_is_shutting_down())
		save_unless_upgrading(move);
}

/* Methods */

static int check_kinds(const struct namespace *ns, const struct bdev *destination, bool is_forced,
		       struct error *error)
{
	const struct bdev *source = ns->bdev;

	if (source->read_only)
		return error_set(error, -EROFS,
				 "it is read-only, and would become writable; copy it instead");
	if (destination->reads_only_zeros || (destination->is_in_memory && !source->is_in_memory) ||
	    (destination->ram_disk_number && !source->ram_disk_number))
		return error_set(
			error, -EINVAL,
			"the destination would not keep its data, since it is a null bdev or is in RAM");
	if (destination->write_cache && !source->write_cache)
		return error_set(
			error, -EINVAL,
			"the destination has a write cache, of which its hosts know nothing; create it "
			"without write_cache");
	if (source->shared && !ns->options.is_exclusive && !is_forced)
		return error_set(
			error, -EBUSY,
			"other machines may write it too, and their writes would be left behind; give "
			"--force if none does");
	if (bdev_supports(source, BDEV_IO_COMPARE_AND_WRITE) &&
	    !bdev_supports(destination, BDEV_IO_COMPARE_AND_WRITE) && !is_forced)
		return error_set(
			error, -EOPNOTSUPP,
			"the destination has no Compare and Write, which ESXi needs; give --force if no "
			"host does");
	return 0;
}

static int check_move(const struct namespace *ns, const struct bdev *destination, bool is_forced,
		      struct error *error)
{
	if (!ns)
		return error_set(error, -EINVAL,
				 "it is no namespace's bdev. To replace a member of an array, "
				 "use bdev_raid_add_base_bdev");
	if (ns->redirect)
		return error_set(error, -EBUSY, "it is being moved");
	if (!state_directory())
		return error_set(
			error, -EINVAL,
			"the target has no --state-dir, so it would serve the source again after a restart");
	if (bdev_check_unclaimed(destination, error) < 0 || owner_check_bdev(destination->name, error) < 0 ||
	    create_check_not_reserved(destination->name, error) < 0)
		return error->code;

	struct raid_record wanted = { .block_size = ns->bdev->block_size,
				      .entries[0].data_size = ns->bdev->block_count };

	if (raid_check_fit(&wanted, 0, destination, error) < 0)
		return error->code;
	return check_kinds(ns, destination, is_forced, error);
}

static void forget_ended(const char *source)
{
	unsigned int ended = 0;

	list_for_each(struct move, move, &moves, link)
		ended += move->step == MOVE_ENDED;
	list_for_each_safe(struct move, move, &moves, link) {
		if (move->step == MOVE_ENDED &&
		    (!source || ended > ENDED_MOVES_KEPT || strcmp(move->names[SOURCE], source) == 0)) {
			list_remove(&move->link);
			free(move);
			ended--;
		}
	}
}

void moves_forget(void)
{
	forget_ended(NULL);
	list_for_each_safe(struct move, move, &moves, link)
		list_remove(&move->link);
}

static void open_mirror(struct move *move, struct call *call, struct namespace *ns)
{
	struct raid *array = move->array;
	struct bdev *bdevs[] = { ns->bdev, move->destination };
	struct error error;

	array->user = move;
	array->changed = look_at;
	array->holds_process = true;
	array->pinned_members = RAID_BIT(SOURCE);
	array->bandwidth = (uint64_t)call_number(call, "max_bandwidth_mb_sec") * MIB;
	for (uint32_t side = SOURCE; side <= DESTINATION; side++) {
		text_copy(move->names[side], BDEV_NAME_SIZE, bdevs[side]->name);
		text_copy(array->members[side].name, BDEV_NAME_SIZE, bdevs[side]->name);
		if (!raid_attach(array, bdevs[side], side == DESTINATION, &error))
			fail(move, error.code, error.message);
	}
	forget_ended(ns->bdev->name);
	list_append(&moves, &move->link);
}

int move_start(struct call *call)
{
	struct error *error = &call->error;
	struct bdev *source, *destination;
	char name[BDEV_NAME_SIZE];

	if (bdev_lookup(call_string(call, "name"), &source, error) < 0 ||
	    bdev_lookup(call_string(call, "destination"), &destination, error) < 0)
		return error->code;

	struct namespace *ns = namespace_of_bdev(source);

	if (check_move(ns, destination, call_boolean(call, "force"), error) < 0)
		return error_prefix(error, "cannot move bdev '%s'", source->name);

	struct move *move = calloc(1, sizeof(*move));

	if (!move)
		return error_set_errno(error, -ENOMEM, "cannot move bdev '%s'", source->name);
	snprintf(name, sizeof(name), "move of %s", source->name);
	if (!text_is_printable(name))
		snprintf(name, sizeof(name), "move of namespace %" PRIu64, ns->generation);
	*move = (struct move){ .nsid = ns->options.nsid,
			       .is_forced = call_boolean(call, "force"),
			       .call = call,
			       .destination = destination,
			       .redirect.removed = namespace_removed };
	text_copy(move->nqn, sizeof(move->nqn), ns->subsystem->nqn);
	move->array = raid_new(
		&(struct raid_options){ .name = name,
					.level = RAID_LEVEL_1,
					.member_count = 2,
					.timeout = (uint64_t)call_number(call, "io_timeout_ms") * MILLISECOND,
					.is_move = true },
		error);
	if (!move->array || redirect_begin(&move->redirect, ns) < 0) {
		if (move->array)
			raid_delete(move->array, NULL, NULL);
		free(move);
		return error_set_errno(error, -ENOMEM, "cannot move bdev '%s'", source->name);
	}
	move->redirect.filter_owns_lock = &move->array->owns_member_lock;
	reactor_start_timer(runtime_control(), &move->answer_timer, ANSWER_TIMEOUT, answer_anyway);
	open_mirror(move, call, ns);
	return CALL_ASYNC;
}

int move_cancel(struct call *call)
{
	const struct bdev *bdev = bdev_find(call_string(call, "name"));

	list_for_each(struct move, move, &moves, link) {
		if (!bdev || move->step >= MOVE_RELEASING || strcmp(move->names[SOURCE], bdev->name) != 0)
			continue;
		if (move->step == MOVE_SAVING || move->change.is_saved)
			return error_set(&call->error, -EALREADY,
					 "bdev '%s' is all copied, and is being switched over", bdev->name);
		fail(move, -ECANCELED, "the move was cancelled");
		return 0;
	}
	return error_set(&call->error, -ENOENT, "bdev '%s' is not being moved", call_string(call, "name"));
}

/* A destination that hangs is released only when it answers, but the move is over before. */
static const char *state_name(const struct move *move)
{
	bool has_ended = move->step == MOVE_ENDED ||
			 (move->step == MOVE_RELEASING && move->array->members[DESTINATION].cause[0] &&
			  (move->error.code != -ECANCELED || move->array->members[DESTINATION].late_since));

	if (!has_ended)
		return move->step >= MOVE_SAVING    ? "switching"
		       : move->step == MOVE_COPYING ? "copying"
						    : "preparing";
	return !move->error.code ? "done" : move->error.code == -ECANCELED ? "cancelled" : "failed";
}

int move_list(struct call *call)
{
	call_return(call, json_array());
	list_for_each(struct move, move, &moves, link) {
		json_t *object = json_pack("{s:s, s:s, s:s, s:I, s:s}", "name", move->names[SOURCE],
					   "destination", move->names[DESTINATION], "nqn", move->nqn, "nsid",
					   (json_int_t)move->nsid, "state", state_name(move));

		if (move->step == MOVE_COPYING && move->array->process.copier)
			json_object_set_new(object, "progress", raid_describe_progress(move->array));
		put_number(object, "copied_bytes",
			   move->step < MOVE_RELEASING ? raid_copied_bytes(move->array) : move->copied_bytes);
		if (move->error.code)
			json_object_set_new(object, "cause", json_string(move->error.message));
		json_array_append_new(call->result, object);
	}
	return 0;
}
