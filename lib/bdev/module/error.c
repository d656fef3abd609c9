/* The error bdev. */
#include "bdev/module/error.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "bdev/stack.h"

#define BUSY_TIME MILLISECOND
#define COPY_ALIGNMENT (4 * KIB) /* For direct I/O. */

struct error_disk {
	struct bdev_layer layer;
	_Atomic uint64_t resumptions;
	_Atomic uint32_t armed_types; /* Only an I/O of one of these takes the lock. */
	pthread_mutex_t lock;
	struct bdev_fault faults[BDEV_IO_TYPES];
};

struct error_channel {
	struct bdev_layer_channel layer;
	uint64_t at_base;
	struct list pending; /* An I/O's scratch is the count of resumptions when it came. */
	struct list busy;
	struct timer busy_timer;
};

static struct error_disk *error_disk_of(struct bdev *bdev)
{
	return container_of(bdev, struct error_disk, layer.bdev);
}

static struct error_channel *error_channel_of(struct bdev_channel *channel)
{
	return container_of(channel, struct error_channel, layer.channel);
}

/* A write's buffer may be shared, so the corrupt data is a copy. At the base it is the write's scratch. */
struct corrupt_write {
	struct iovec data;
	const struct iovec *own_iov;
	uint16_t own_iov_count;
};

static bool corrupt_write(struct bdev_io *io, const struct bdev_fault *fault)
{
	size_t length = bdev_io_length(io);
	struct corrupt_write *write = malloc(sizeof(*write));
	uint8_t *data = write ? aligned_alloc(COPY_ALIGNMENT, ROUND_UP(length, COPY_ALIGNMENT)) : NULL;

	if (!data) {
		free(write);
		return false;
	}
	iov_gather(&(struct iov_cursor){ io->iov, 0 }, data, length);
	data[fault->corrupt_offset] ^= fault->corrupt_value;
	*write = (struct corrupt_write){ { data, length }, io->iov, io->iov_count };
	io->scratch.pointer = write;
	io->iov = &write->data;
	io->iov_count = 1;
	return true;
}

static void restore_write(struct bdev_io *io)
{
	struct corrupt_write *write = io->scratch.pointer;

	io->iov = write->own_iov;
	io->iov_count = write->own_iov_count;
	free(write->data.iov_base);
	free(write);
}

/* At the base, a read's scratch is the offset to corrupt, above the value. */
static void corrupt_read(const struct bdev_io *io)
{
	struct iov_cursor cursor = { io->iov, io->scratch.number >> 8 };

	*(uint8_t *)iov_next(&cursor, 1).iov_base ^= (uint8_t)io->scratch.number;
}

static void pass_on(struct bdev_io *io, const struct bdev_fault *corruption)
{
	bool corrupts = corruption && corruption->corrupt_offset < bdev_io_length(io);

	io->scratch.number = 0;
	if (corrupts && io->type == BDEV_IO_READ)
		io->scratch.number = corruption->corrupt_offset << 8 | corruption->corrupt_value;
	if (corrupts && io->type == BDEV_IO_WRITE && !corrupt_write(io, corruption)) {
		bdev_io_complete(io, NVME_STATUS_INTERNAL_ERROR);
		return;
	}
	error_channel_of(io->channel)->at_base++;
	bdev_layer_forward(io->channel, io);
}

static void returned(struct bdev_io *io)
{
	error_channel_of(io->channel)->at_base--;
	if (io->type == BDEV_IO_READ && io->scratch.number)
		corrupt_read(io);
	else if (io->type == BDEV_IO_WRITE && io->scratch.pointer)
		restore_write(io);
	bdev_io_complete(io, io->status);
}

static bool take_fault(struct bdev_io *io, struct bdev_fault *taken)
{
	struct error_disk *disk = error_disk_of(io->channel->bdev);
	struct bdev_fault *fault = &disk->faults[io->type];

	if (!(disk->armed_types & BDEV_IO_BIT(io->type)))
		return false;
	pthread_mutex_lock(&disk->lock);
	*taken = *fault;

	bool applies = fault->count > 0 && error_channel_of(io->channel)->at_base >= fault->queue_depth;

	if (applies && --fault->count == 0)
		disk->armed_types &= ~BDEV_IO_BIT(io->type);
	pthread_mutex_unlock(&disk->lock);
	return applies;
}

static void busy_no_more(struct timer *timer)
{
	struct error_channel *own = container_of(timer, struct error_channel, busy_timer);

	for (struct bdev_io *io; (io = list_pop(&own->busy, struct bdev_io, link));)
		pass_on(io, NULL);
}

static void error_submit(struct bdev_channel *channel, struct bdev_io *io)
{
	struct error_channel *own = error_channel_of(channel);
	struct bdev_fault fault;

	if (!take_fault(io, &fault)) {
		pass_on(io, NULL);
	} else if (fault.kind == BDEV_FAULT_CORRUPT) {
		pass_on(io, &fault);
	} else if (fault.kind == BDEV_FAULT_STATUS) {
		bdev_io_complete(io, fault.status);
	} else if (fault.kind == BDEV_FAULT_BUSY) {
		if (list_is_empty(&own->busy))
			reactor_start_timer(channel->reactor, &own->busy_timer, BUSY_TIME, busy_no_more);
		list_append(&own->busy, &io->link);
	} else if (channel->expedited) {
		bdev_io_complete(io, NVME_STATUS_ABORT_REQUESTED);
	} else {
		io->scratch.number = error_disk_of(channel->bdev)->resumptions;
		list_append(&own->pending, &io->link);
	}
}

static void error_reconfigure(struct bdev_channel *channel)
{
	uint64_t resumptions = error_disk_of(channel->bdev)->resumptions;

	list_for_each_safe(struct bdev_io, io, &error_channel_of(channel)->pending, link) {
		if (io->scratch.number != resumptions) {
			list_remove(&io->link);
			pass_on(io, NULL);
		} else if (channel->expedited) {
			list_remove(&io->link);
			bdev_io_complete(io, NVME_STATUS_ABORT_REQUESTED);
		}
	}
}

static int error_open_channel(struct bdev_channel *channel)
{
	struct error_channel *own = error_channel_of(channel);

	own->layer.returned = returned;
	list_init(&own->pending);
	list_init(&own->busy);
	return bdev_layer_open_channel(channel);
}

static const struct bdev_module error_module = {
	.name = "error",
	.product_name = "Error Injection Disk",
	.channel_size = sizeof(struct error_channel),
	.open_channel = error_open_channel,
	.close_channel = bdev_layer_close_channel,
	.submit = error_submit,
	.reconfigure = error_reconfigure,
	.destroy = bdev_layer_destroy,
};

int bdev_error_create(const char *base_name, const struct uuid *uuid, struct bdev **created,
		      struct error *error)
{
	char name[BDEV_NAME_SIZE + sizeof("EE_")];
	struct bdev *base;

	if (bdev_lookup(base_name, &base, error) < 0)
		return error->code;
	snprintf(name, sizeof(name), "EE_%s", base->name);

	struct error_disk *disk = calloc(1, sizeof(*disk));

	if (!disk)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	disk->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;

	int result = bdev_layer_create(&disk->layer, &error_module, name, base_name, uuid, error);

	if (result == 0)
		*created = &disk->layer.bdev;
	return result;
}

void bdev_error_inject(struct bdev *bdev, uint32_t io_types, const struct bdev_fault *fault)
{
	struct error_disk *disk = error_disk_of(bdev);

	pthread_mutex_lock(&disk->lock);
	for (enum bdev_io_type type = 0; type < BDEV_IO_TYPES; type++) {
		if (io_types & BDEV_IO_BIT(type))
			disk->faults[type] = *fault;
	}
	if (fault->count > 0)
		disk->armed_types |= io_types;
	else
		disk->armed_types &= ~io_types;
	pthread_mutex_unlock(&disk->lock);
}

void bdev_error_resume(struct bdev *bdev)
{
	error_disk_of(bdev)->resumptions++;
	bdev_reconfigure(bdev);
}
