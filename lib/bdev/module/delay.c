/* The delay bdev. An I/O waits before it goes to the base, as it would in a slow disk's queue. */
#include "bdev/module/delay.h"

#include <errno.h>
#include <stdlib.h>

#include "bdev/stack.h"
#include "util/random.h"

struct delay_disk {
	struct bdev_layer layer;
	_Atomic uint64_t microseconds[BDEV_DELAY_LATENCIES];
};

struct delay_channel {
	struct bdev_layer_channel layer;
	struct list waiting[BDEV_DELAY_LATENCIES]; /* Oldest first; an I/O's scratch is its arrival. */
	struct timer timer;
	uint64_t seed;
};

static struct delay_channel *delay_channel_of(struct bdev_channel *channel)
{
	return container_of(channel, struct delay_channel, layer.channel);
}

uint64_t bdev_delay_get_latency(const struct bdev *bdev, enum bdev_delay_latency latency)
{
	return container_of(bdev, struct delay_disk, layer.bdev)->microseconds[latency];
}

static void release_due(struct bdev_channel *channel);

static void timer_expired(struct timer *timer)
{
	release_due(&container_of(timer, struct delay_channel, timer)->layer.channel);
}

static void release_due(struct bdev_channel *channel)
{
	struct delay_channel *own = delay_channel_of(channel);
	uint64_t next = NEVER;

	for (enum bdev_delay_latency latency = 0; latency < BDEV_DELAY_LATENCIES; latency++) {
		uint64_t microseconds =
			channel->expedited ? 0 : bdev_delay_get_latency(channel->bdev, latency);
		uint64_t delay = MIN(microseconds, NEVER / MICROSECOND) * MICROSECOND;

		list_for_each_safe(struct bdev_io, io, &own->waiting[latency], link) {
			uint64_t waited = channel->reactor->now - io->scratch.number;

			if (waited < delay) {
				next = MIN(next, delay - waited);
				break;
			}
			list_remove(&io->link);
			bdev_layer_forward(channel, io);
		}
	}
	if (next == NEVER)
		timer_stop(&own->timer);
	else
		reactor_start_timer(channel->reactor, &own->timer, next, timer_expired);
}

static void delay_submit(struct bdev_channel *channel, struct bdev_io *io)
{
	struct delay_channel *own = delay_channel_of(channel);
	bool rare = random_below(&own->seed, 100) == 0;
	enum bdev_delay_latency latency = rare ? BDEV_DELAY_P99_WRITE : BDEV_DELAY_AVERAGE_WRITE;

	if (io->type == BDEV_IO_FLUSH || io->type == BDEV_IO_UNMAP) {
		bdev_layer_forward(channel, io);
		return;
	}
	if (io->type == BDEV_IO_READ)
		latency = rare ? BDEV_DELAY_P99_READ : BDEV_DELAY_AVERAGE_READ;

	bool is_first = list_is_empty(&own->waiting[latency]);

	io->scratch.number = channel->reactor->now;
	list_append(&own->waiting[latency], &io->link);
	if (is_first)
		release_due(channel);
}

static int delay_open_channel(struct bdev_channel *channel)
{
	struct delay_channel *own = delay_channel_of(channel);

	own->seed = channel->reactor->index;
	for (enum bdev_delay_latency latency = 0; latency < BDEV_DELAY_LATENCIES; latency++)
		list_init(&own->waiting[latency]);
	return bdev_layer_open_channel(channel);
}

static const struct bdev_module delay_module = {
	.name = "delay",
	.product_name = "delay",
	.channel_size = sizeof(struct delay_channel),
	.open_channel = delay_open_channel,
	.close_channel = bdev_layer_close_channel,
	.submit = delay_submit,
	.reconfigure = release_due,
	.destroy = bdev_layer_destroy,
};

int bdev_delay_create(const struct bdev_delay_options *options, struct bdev **created, struct error *error)
{
	struct delay_disk *disk = calloc(1, sizeof(*disk));

	if (!disk)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", options->name);
	for (enum bdev_delay_latency latency = 0; latency < BDEV_DELAY_LATENCIES; latency++)
		disk->microseconds[latency] = options->microseconds[latency];

	int result = bdev_layer_create(&disk->layer, &delay_module, options->name, options->base_name,
				       &options->uuid, error);

	if (result == 0)
		*created = &disk->layer.bdev;
	return result;
}

void bdev_delay_set_latency(struct bdev *bdev, enum bdev_delay_latency latency, uint64_t microseconds)
{
	container_of(bdev, struct delay_disk, layer.bdev)->microseconds[latency] = microseconds;
	bdev_reconfigure(bdev);
}
