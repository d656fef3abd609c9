/* Which limits a bdev has, and the way of its I/O through them. */
#include "bdev/throttle.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/core.h"

/* It exists while it is defined, or has members. */
struct qos_group {
	struct list link;
	struct hash_node by_name;
	struct list members; /* struct bdev_core */
	struct qos_limit *limit;
	bool is_defined;
	char name[];
};

static struct {
	struct list all;
	struct hash_table by_name;
} groups = { .all = LIST_INITIALIZER(groups.all) };

static void put_in_force(struct bdev *bdev, enum bdev_qos_scope scope, struct qos_limit *limit)
{
	bdev->qos_limits[scope] = limit;
	bdev->is_throttled = bdev->qos_limits[BDEV_QOS_OWN] || bdev->qos_limits[BDEV_QOS_GROUP];
	bdev_update_fast_path(bdev);
	bdev_note_limits(bdev);
}

const struct qos_settings *bdev_qos(const struct bdev *bdev)
{
	return qos_limit_settings(bdev->qos_limits[BDEV_QOS_OWN]);
}

static void replace_own_limit(struct bdev *bdev, struct qos_limit *limit)
{
	struct qos_limit *old = bdev->qos_limits[BDEV_QOS_OWN];

	put_in_force(bdev, BDEV_QOS_OWN, limit);
	qos_limit_retire(old);
}

static struct qos_group *find_group(const char *name)
{
	return hash_entry(hash_find_string(&groups.by_name, name), struct qos_group, by_name);
}

static struct qos_group *find_or_add_group(const char *name)
{
	struct qos_group *group = find_group(name);
	size_t size = strlen(name) + 1;

	if (group || !(group = calloc(1, sizeof(*group) + size)))
		return group;
	memcpy(group->name, name, size);
	list_init(&group->members);
	list_append(&groups.all, &group->link);
	hash_add_string(&groups.by_name, &group->by_name, group->name);
	return group;
}

static void free_if_unused(struct qos_group *group)
{
	if (!group || group->is_defined || !list_is_empty(&group->members))
		return;
	hash_remove(&groups.by_name, &group->by_name);
	list_remove(&group->link);
	free(group);
}

static void replace_limit(struct qos_group *group, struct qos_limit *limit)
{
	list_for_each(struct bdev_core, member, &group->members, qos_group_link)
		put_in_force(member->bdev, BDEV_QOS_GROUP, limit);
	qos_limit_retire(group->limit);
	group->limit = limit;
}

int qos_group_define(const char *name, const struct qos_settings *settings)
{
	struct qos_group *group = find_or_add_group(name);
	struct qos_limit *limit;

	if (!group)
		return -ENOMEM;
	if (!qos_limit_matches(group->limit, settings)) {
		if (qos_limit_create(settings, &limit) < 0) {
			free_if_unused(group);
			return -ENOMEM;
		}
		replace_limit(group, limit);
	}
	group->is_defined = true;
	return 0;
}

static void undefine(struct qos_group *group)
{
	replace_limit(group, NULL);
	group->is_defined = false;
	free_if_unused(group);
}

void qos_group_undefine(const char *name)
{
	struct qos_group *group = find_group(name);

	if (group)
		undefine(group);
}

void qos_groups_undefine_all(void)
{
	list_for_each_safe(struct qos_group, group, &groups.all, link)
		undefine(group);
}

static void move_to_group(struct bdev *bdev, struct qos_group *group)
{
	list_remove_if_linked(&bdev->core->qos_group_link);
	bdev->core->qos_group = group;
	if (group)
		list_append(&group->members, &bdev->core->qos_group_link);
	put_in_force(bdev, BDEV_QOS_GROUP, group ? group->limit : NULL);
}

static int set_group(struct bdev *bdev, const char *group_name)
{
	struct qos_group *old = bdev->core->qos_group;
	struct qos_group *group = group_name ? find_or_add_group(group_name) : NULL;
	struct qos_limit *renewed = NULL;

	if (group_name && !group)
		return -ENOMEM;
	if (group == old)
		return 0;
	/* The I/O that waits in the old group's limit looks again when that is retired. */
	if (old && qos_limit_copy(old->limit, &renewed) < 0) {
		free_if_unused(group);
		return -ENOMEM;
	}
	move_to_group(bdev, group);
	if (old)
		replace_limit(old, renewed);
	free_if_unused(old);
	return 0;
}

int bdev_set_qos(struct bdev *bdev, const struct qos_settings *settings, const char *group_name)
{
	struct qos_limit *limit;

	if (qos_limit_matches(bdev->qos_limits[BDEV_QOS_OWN], settings))
		return set_group(bdev, group_name);
	if (qos_limit_create(settings, &limit) < 0)
		return -ENOMEM;
	if (set_group(bdev, group_name) < 0) {
		qos_limit_retire(limit);
		return -ENOMEM;
	}
	replace_own_limit(bdev, limit);
	return 0;
}

void bdev_lift_limits(struct bdev *bdev)
{
	struct qos_group *group = bdev->core->qos_group;

	replace_own_limit(bdev, NULL);
	move_to_group(bdev, NULL);
	free_if_unused(group);
}

static void set_throttled(struct bdev_io *io, bool is_throttled)
{
	if (is_throttled == !!(io->state & STATE_THROTTLED))
		return;
	io->state ^= STATE_THROTTLED;
	counter_add(&io->channel->core->throttled_ios, is_throttled ? 1 : UINT64_MAX);
}

static void pass_limits(struct qos_ticket *ticket)
{
	struct bdev_io *io = container_of(ticket, struct bdev_io, ticket);
	const struct bdev_channel *channel = io->channel;

	while (ticket->passed < BDEV_QOS_SCOPES) {
		if (!qos_pass(channel->bdev->qos_limits[ticket->passed], channel->reactor, ticket)) {
			set_throttled(io, true);
			return;
		}
	}
	set_throttled(io, false);
	bdev_lock_submit(io);
}

bool bdev_qos_applies(const struct bdev *bdev, enum bdev_io_type type)
{
	return bdev->is_throttled && (bdev_io_type_has_data(type) || type == BDEV_IO_COMPARE_AND_WRITE);
}

void bdev_qos_submit(struct bdev_io *io)
{
	if (!bdev_qos_applies(io->channel->bdev, io->type) || (io->state & STATE_PASSED_LIMITS)) {
		bdev_lock_submit(io);
		return;
	}
	io->ticket.resume = pass_limits;
	io->ticket.bytes = bdev_io_length(io);
	io->ticket.is_write = io->type != BDEV_IO_READ;
	io->ticket.passed = 0;
	pass_limits(&io->ticket);
}

void bdev_qos_expedite(struct bdev_channel *channel)
{
	list_for_each_safe(struct bdev_io, io, &channel->in_flight, in_flight) {
		if (io->state & STATE_THROTTLED) {
			qos_cancel(&io->ticket);
			io->ticket.passed = BDEV_QOS_SCOPES;
			pass_limits(&io->ticket);
		}
	}
}
