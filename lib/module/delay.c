/* The delay bdev and its methods. An I/O waits before it goes to the base, as it would in a slow disk's
 * queue. */
#include "module/delay.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/stack.h"
#include "control/bdev_kind.h"
#include "control/methods/params.h"
#include "control/module.h"
#include "control/object.h"
#include "control/result.h"
#include "util/random.h"

struct delay_disk {
	struct bdev bdev;
	_Atomic uint64_t microseconds[BDEV_DELAY_LATENCIES];
};

struct delay_channel {
	struct bdev_channel *channel;
	struct list waiting[BDEV_DELAY_LATENCIES]; /* Oldest first; an I/O's scratch is its arrival. */
	struct timer timer;
	uint64_t seed;
};

/* By enum bdev_delay_latency. */
static const char *const latency_params[BDEV_DELAY_LATENCIES] = { "avg_read_latency", "p99_read_latency",
								  "avg_write_latency", "p99_write_latency" };

static uint64_t get_latency(const struct bdev *bdev, enum bdev_delay_latency latency)
{
	return container_of(bdev, struct delay_disk, bdev)->microseconds[latency];
}

static void release_due(void *state);

static void timer_expired(struct timer *timer)
{
	release_due(container_of(timer, struct delay_channel, timer));
}

static void release_due(void *state)
{
	struct delay_channel *own = state;
	const struct bdev_channel *channel = own->channel;
	uint64_t next = NEVER;

	for (enum bdev_delay_latency latency = 0; latency < BDEV_DELAY_LATENCIES; latency++) {
		uint64_t microseconds = channel->expedited ? 0 : get_latency(channel->bdev, latency);
		uint64_t delay = MIN(microseconds, NEVER / MICROSECOND) * MICROSECOND;

		list_for_each_safe(struct bdev_io, io, &own->waiting[latency], link) {
			uint64_t waited = channel->reactor->now - io->scratch.number;

			if (waited < delay) {
				next = MIN(next, delay - waited);
				break;
			}
			list_remove(&io->link);
			bdev_forward(io, 0);
		}
	}
	if (next == NEVER)
		timer_stop(&own->timer);
	else
		reactor_start_timer(channel->reactor, &own->timer, next, timer_expired);
}

static void delay_submit(void *state, struct bdev_io *io)
{
	struct delay_channel *own = state;
	bool rare = random_below(&own->seed, 100) == 0;
	enum bdev_delay_latency latency = rare ? BDEV_DELAY_P99_WRITE : BDEV_DELAY_AVERAGE_WRITE;

	if (io->type == BDEV_IO_FLUSH || io->type == BDEV_IO_UNMAP ||
	    (BDEV_IO_BIT(io->type) & BDEV_SEEK_TYPES)) {
		bdev_forward(io, 0);
		return;
	}
	if (io->type == BDEV_IO_READ)
		latency = rare ? BDEV_DELAY_P99_READ : BDEV_DELAY_AVERAGE_READ;

	bool is_first = list_is_empty(&own->waiting[latency]);

	io->scratch.number = own->channel->reactor->now;
	list_append(&own->waiting[latency], &io->link);
	if (is_first)
		release_due(own);
}

static int delay_open_channel(void *user, struct bdev_channel *channel, void **state)
{
	struct delay_channel *own = *state;

	own->channel = channel;
	own->seed = channel->reactor->index;
	for (enum bdev_delay_latency latency = 0; latency < BDEV_DELAY_LATENCIES; latency++)
		list_init(&own->waiting[latency]);
	return 0;
}

static json_t *delay_describe(const struct bdev *bdev)
{
	json_t *delay =
		json_pack("{s:s, s:s}", "name", bdev->name, "base_bdev_name", bdev_base(bdev, 0)->name);

	for (enum bdev_delay_latency latency = 0; latency < BDEV_DELAY_LATENCIES; latency++)
		put_number(delay, latency_params[latency], get_latency(bdev, latency));
	return json_pack("{s:o}", "delay", delay);
}

static const struct bdev_module delay_module = {
	.name = "delay",
	.product_name = "delay",
	.ops.state_size = sizeof(struct delay_channel),
	.ops.open_channel = delay_open_channel,
	.ops.submit = delay_submit,
	.ops.reconfigure = release_due,
	.ops.base_resized = bdev_follow_base_size,
	.describe = delay_describe,
};

int bdev_delay_create(const struct bdev_delay_options *options, struct bdev **created, struct error *error)
{
	struct delay_disk *disk = calloc(1, sizeof(*disk));

	if (!disk)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", options->name);
	/* By the module, not the name: the same data under another name is the same disk. */
	bdev_inherit(&disk->bdev, options->base, &options->uuid, delay_module.name);
	for (enum bdev_delay_latency latency = 0; latency < BDEV_DELAY_LATENCIES; latency++)
		disk->microseconds[latency] = options->microseconds[latency];

	int result = bdev_register(&disk->bdev, &delay_module, options->name,
				   (const char *[]){ options->base->name, NULL }, error);

	if (result < 0)
		free(disk);
	else
		*created = &disk->bdev;
	return result;
}

void bdev_delay_set_latency(struct bdev *bdev, enum bdev_delay_latency latency, uint64_t microseconds)
{
	container_of(bdev, struct delay_disk, bdev)->microseconds[latency] = microseconds;
	bdev_reconfigure(bdev);
}

/* Methods */

static int make_delay_key(struct call *call)
{
	if (call->handler->effect == EFFECT_CHANGE)
		return call_set_key(call, BDEV_KEY "%s", param_resolve_bdev(call->params, "delay_bdev_name"));
	if (call->handler->effect == EFFECT_CREATE)
		param_resolve_bdev(call->params, "base_bdev_name");
	return bdev_kind_make_key(call);
}

static const json_t *delay_base(const json_t *params)
{
	return json_object_get(params, "base_bdev_name");
}

static int create_delay(struct call *call)
{
	struct bdev_delay_options options = { .name = call_string(call, "name"),
					      .base = bdev_kind_find_base(call) };
	struct bdev *bdev;

	call_return(call, json_string(options.name));
	if (!options.base)
		return 0;
	for (enum bdev_delay_latency latency = 0; latency < BDEV_DELAY_LATENCIES; latency++)
		options.microseconds[latency] = (uint64_t)call_number(call, latency_params[latency]);
	if (param_uuid(call->params, "uuid", &options.uuid, &call->error) < 0)
		return call->error.code;
	return bdev_delay_create(&options, &bdev, &call->error);
}

static enum bdev_delay_latency latency_of(const struct call *call)
{
	const char *type = call_string(call, "latency_type");
	enum bdev_delay_latency latency = 0;

	while (latency < BDEV_DELAY_P99_WRITE && strncmp(latency_params[latency], type, strlen(type)) != 0)
		latency++;
	return latency;
}

static int check_latency(struct call *call)
{
	json_object_set(call->saved, latency_params[latency_of(call)],
			json_object_get(call->params, "latency_us"));
	return 0;
}

static int update_latency(struct call *call)
{
	struct bdev *bdev = bdev_kind_find(call);

	if (bdev)
		bdev_delay_set_latency(bdev, latency_of(call), (uint64_t)call_number(call, "latency_us"));
	return 0;
}

static const struct object_kind delay_kind = { BDEV_KIND(&delay_module), STACKED_KIND(delay_base),
					       .make_key = make_delay_key };

static const struct handler handlers[] = {
	{ "bdev_delay_create", EFFECT_CREATE, &delay_kind, .check = bdev_kind_check_stacked,
	  .run = create_delay, .dry_run = create_delay },
	{ "bdev_delay_update_latency", EFFECT_CHANGE, &delay_kind, .check = check_latency,
	  .run = update_latency },
	{ "bdev_delay_delete", EFFECT_DELETE, .kind = &delay_kind },
	{ 0 },
};

struct module module_delay = { .handlers = handlers };
