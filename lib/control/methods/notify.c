/* The last events are kept in a ring. Their IDs begin at 0 in each process. */
#include "control/methods/notify.h"

#include "bdev/bdev.h"
#include "control/call.h"
#include "util/text.h"

#define KEPT_EVENTS 1024

enum event_type {
	EVENT_REGISTER,
	EVENT_UNREGISTER,
	EVENT_RESIZE
};

static const char *const type_names[] = { "bdev_register", "bdev_unregister", "bdev_resize" };

static struct {
	enum event_type type;
	char bdev_name[BDEV_NAME_SIZE];
} events[KEPT_EVENTS];

static uint64_t next_id;

static void record(enum event_type type, const struct bdev *bdev)
{
	size_t slot = next_id++ % KEPT_EVENTS;

	events[slot].type = type;
	text_copy(events[slot].bdev_name, sizeof(events[slot].bdev_name), bdev->name);
}

static void bdev_added(struct bdev *bdev)
{
	record(EVENT_REGISTER, bdev);
}

static void bdev_removed(struct bdev *bdev)
{
	record(EVENT_UNREGISTER, bdev);
}

static void bdev_resized(struct bdev *bdev)
{
	record(EVENT_RESIZE, bdev);
}

void notify_init(void)
{
	static struct bdev_notifier notifier = { .added = bdev_added,
						 .removed = bdev_removed,
						 .resized = bdev_resized };

	bdev_register_notifier(&notifier);
}

static int get_types(struct call *call)
{
	call_return(call, json_array());
	for (size_t i = 0; i < ARRAY_SIZE(type_names); i++)
		json_array_append_new(call->result, json_string(type_names[i]));
	return 0;
}

static int get_notifications(struct call *call)
{
	uint64_t first = MAX((uint64_t)call_number(call, "id"), next_id - MIN(next_id, KEPT_EVENTS));
	uint64_t end = MIN(next_id, first + (uint64_t)call_number(call, "max"));

	call_return(call, json_array());
	for (uint64_t id = first; id < end; id++)
		json_array_append_new(call->result,
				      json_pack("{s:s, s:s, s:I}", "type",
						type_names[events[id % KEPT_EVENTS].type], "ctx",
						events[id % KEPT_EVENTS].bdev_name, "id", (json_int_t)id));
	return 0;
}

const struct handler notify_handlers[] = {
	{ "notify_get_types", .run = get_types },
	{ "notify_get_notifications", .run = get_notifications },
	{ 0 },
};
