/* The error bdev and its methods. */
#include "module/error.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/stack.h"
#include "control/bdev_kind.h"
#include "control/methods/params.h"
#include "control/module.h"
#include "control/object.h"
#include "control/result.h"

#define BUSY_TIME MILLISECOND
#define COPY_ALIGNMENT (4 * KIB) /* For direct I/O. */

struct error_disk {
	struct bdev bdev;
	_Atomic uint64_t resumptions;
	_Atomic uint32_t armed_types; /* Only an I/O of one of these takes the lock. */
	pthread_mutex_t lock;
	struct bdev_fault faults[BDEV_IO_TYPES];
};

struct error_channel {
	struct bdev_channel *channel;
	uint64_t at_base;
	struct list pending; /* An I/O's scratch is the count of resumptions when it came. */
	struct list busy;
	struct timer busy_timer;
};

static struct error_disk *error_disk_of(struct bdev *bdev)
{
	return container_of(bdev, struct error_disk, bdev);
}

static struct error_channel *error_channel_of(const struct bdev_io *io)
{
	return io->channel->state;
}

/* A write's buffer may be shared, so its corrupt data is a copy. Returns NULL if there is no memory. */
static struct iovec *copy_corrupted(const struct bdev_io *io, const struct bdev_fault *fault)
{
	size_t length = bdev_io_length(io);
	struct iovec *copy = malloc(sizeof(*copy));
	uint8_t *data = copy ? aligned_alloc(COPY_ALIGNMENT, ROUND_UP(length, COPY_ALIGNMENT)) : NULL;

	if (!data) {
		free(copy);
		return NULL;
	}
	iov_gather(&(struct iov_cursor){ io->iov, 0 }, data, length);
	data[fault->corrupt_offset] ^= fault->corrupt_value;
	*copy = (struct iovec){ data, length };
	return copy;
}

/* At the base, a write's scratch is that copy. A read's is the offset to corrupt, above the value. */
static void end_corruption(const struct bdev_io *io)
{
	if (io->type == BDEV_IO_READ && io->scratch.number) {
		struct iov_cursor cursor = { io->iov, io->scratch.number >> 8 };

		*(uint8_t *)iov_next(&cursor, 1).iov_base ^= (uint8_t)io->scratch.number;
	} else if (io->type == BDEV_IO_WRITE && io->scratch.pointer) {
		free(((struct iovec *)io->scratch.pointer)->iov_base);
		free(io->scratch.pointer);
	}
}

static void child_done(void *context, int status)
{
	struct bdev_io *io = context;

	debug_assert(error_channel_of(io)->at_base > 0);
	error_channel_of(io)->at_base--;
	end_corruption(io);
	bdev_io_complete(io, (enum nvme_status)status);
}

static void pass_on(struct bdev_io *io, const struct bdev_fault *corruption)
{
	bool corrupts = corruption && corruption->corrupt_offset < bdev_io_length(io);
	struct bdev_io child = bdev_io_request(io);

	io->scratch.number = 0;
	if (corrupts && io->type == BDEV_IO_READ)
		io->scratch.number = corruption->corrupt_offset << 8 | corruption->corrupt_value;
	if (corrupts && io->type == BDEV_IO_WRITE) {
		child.iov = io->scratch.pointer = copy_corrupted(io, corruption);
		child.iov_count = 1;
		if (!child.iov) {
			bdev_io_complete(io, NVME_STATUS_INTERNAL_ERROR);
			return;
		}
	}

	int result = bdev_submit_child(io->channel, 0, &child, child_done, io);

	if (result == 0) {
		error_channel_of(io)->at_base++;
		return;
	}
	end_corruption(io);
	bdev_io_fail(io, result);
}

static bool take_fault(struct bdev_io *io, struct bdev_fault *taken)
{
	struct error_disk *disk = error_disk_of(io->channel->bdev);
	struct bdev_fault *fault = &disk->faults[io->type];

	if (!(disk->armed_types & BDEV_IO_BIT(io->type)))
		return false;
	pthread_mutex_lock(&disk->lock);
	*taken = *fault;

	bool applies = fault->count > 0 && error_channel_of(io)->at_base >= fault->queue_depth;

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

static void error_submit(void *state, struct bdev_io *io)
{
	struct error_channel *own = state;
	struct bdev_channel *channel = own->channel;
	struct bdev_fault fault;

	if (BDEV_IO_BIT(io->type) & BDEV_SEEK_TYPES) {
		bdev_forward(io, 0);
	} else if (!take_fault(io, &fault)) {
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

static void error_reconfigure(void *state)
{
	struct error_channel *own = state;
	struct bdev_channel *channel = own->channel;
	uint64_t resumptions = error_disk_of(channel->bdev)->resumptions;

	list_for_each_safe(struct bdev_io, io, &own->pending, link) {
		if (io->scratch.number != resumptions) {
			list_remove(&io->link);
			pass_on(io, NULL);
		} else if (channel->expedited) {
			list_remove(&io->link);
			bdev_io_complete(io, NVME_STATUS_ABORT_REQUESTED);
		}
	}
}

static int error_open_channel(void *user, struct bdev_channel *channel, void **state)
{
	struct error_channel *own = *state;

	own->channel = channel;
	list_init(&own->pending);
	list_init(&own->busy);
	return 0;
}

static json_t *error_describe(const struct bdev *bdev)
{
	return json_pack("{s:{s:s}}", "error_disk", "base_bdev", bdev_base(bdev, 0)->name);
}

static const struct bdev_module error_module = {
	.name = "error",
	.product_name = "Error Injection Disk",
	.ops.state_size = sizeof(struct error_channel),
	.ops.open_channel = error_open_channel,
	.ops.submit = error_submit,
	.ops.reconfigure = error_reconfigure,
	.ops.base_resized = bdev_follow_base_size,
	.describe = error_describe,
};

int bdev_error_create(const struct bdev *base, const struct uuid *uuid, struct bdev **created,
		      struct error *error)
{
	char name[BDEV_NAME_SIZE + sizeof("EE_")];
	struct error_disk *disk = calloc(1, sizeof(*disk));

	snprintf(name, sizeof(name), "EE_%s", base->name);
	if (!disk)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	bdev_inherit(&disk->bdev, base, uuid, error_module.name);
	disk->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;

	int result =
		bdev_register(&disk->bdev, &error_module, name, (const char *[]){ base->name, NULL }, error);

	if (result < 0)
		free(disk);
	else
		*created = &disk->bdev;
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

/* Methods */

static int make_error_key(struct call *call)
{
	if (call->handler->effect != EFFECT_CREATE)
		return bdev_kind_make_key(call);
	return call_set_key(call, BDEV_KEY "EE_%s", param_resolve_bdev(call->params, "base_name"));
}

static const json_t *error_base(const json_t *params)
{
	return json_object_get(params, "base_name");
}

static int create_error(struct call *call)
{
	const struct bdev *base = bdev_kind_find_base(call);
	struct uuid uuid = { 0 };
	struct bdev *bdev;

	if (!base)
		return 0;
	if (param_uuid(call->params, "uuid", &uuid, &call->error) < 0)
		return call->error.code;
	return bdev_error_create(base, &uuid, &bdev, &call->error);
}

static struct bdev *lookup_error_bdev(struct call *call)
{
	const char *name = call_string(call, "name");
	struct bdev *bdev = bdev_find(name);

	if (bdev && bdev->module == &error_module)
		return bdev;
	error_format(&call->error, -ENODEV, "there is no error bdev '%s'; bdev_error_create makes one", name);
	return NULL;
}

static int read_fault(struct call *call, struct bdev_fault *fault)
{
	const char *kind = call_string(call, "error_type");

	*fault = (struct bdev_fault){
		.kind = BDEV_FAULT_STATUS,
		.count = (uint32_t)call_number(call, "num"),
		.queue_depth = (uint64_t)call_number(call, "queue_depth"),
		.status = NVME_STATUS_INTERNAL_ERROR,
		.corrupt_offset = (uint64_t)call_number(call, "corrupt_offset"),
		.corrupt_value = (uint8_t)call_number(call, "corrupt_value"),
	};
	if (strcmp(kind, "nvme_failure") == 0)
		fault->status = call_number(call, "nvme_sct") << 8 | call_number(call, "nvme_sc");
	else if (strcmp(kind, "pending") == 0)
		fault->kind = BDEV_FAULT_PENDING;
	else if (strcmp(kind, "corrupt_data") == 0)
		fault->kind = BDEV_FAULT_CORRUPT;
	else if (strcmp(kind, "nomem") == 0)
		fault->kind = BDEV_FAULT_BUSY;

	if (fault->status == NVME_STATUS_SUCCESS)
		return error_set(&call->error, -EINVAL,
				 "nvme_failure needs an nvme_sct or an nvme_sc that is not 0");
	if (fault->kind == BDEV_FAULT_CORRUPT && fault->corrupt_value == 0)
		return error_set(&call->error, -EINVAL, "corrupt_data needs a corrupt_value that is not 0");
	return 0;
}

static int inject_error(struct call *call)
{
	static const char *const names[BDEV_IO_TYPES] = { [BDEV_IO_READ] = "read",
							  [BDEV_IO_WRITE] = "write",
							  [BDEV_IO_FLUSH] = "flush",
							  [BDEV_IO_UNMAP] = "unmap" };
	const char *io_type = call_string(call, "io_type");
	struct bdev *bdev = lookup_error_bdev(call);
	uint32_t io_types = BDEV_ALL_TYPES;
	struct bdev_fault fault = { .count = 0 };

	if (!bdev || (strcmp(io_type, "clear") != 0 && read_fault(call, &fault) < 0))
		return call->error.code;
	for (enum bdev_io_type type = 0; type < BDEV_IO_TYPES; type++) {
		if (names[type] && strcmp(names[type], io_type) == 0)
			io_types = BDEV_IO_BIT(type);
	}
	bdev_error_inject(bdev, io_types, &fault);
	return 0;
}

static int resume_pending(struct call *call)
{
	struct bdev *bdev = lookup_error_bdev(call);

	if (!bdev)
		return call->error.code;
	bdev_error_resume(bdev);
	return 0;
}

static const struct object_kind error_kind = { BDEV_KIND(&error_module), STACKED_KIND(error_base),
					       .make_key = make_error_key };

static const struct handler handlers[] = {
	{ "bdev_error_create", EFFECT_CREATE, &error_kind, .check = bdev_kind_check_stacked,
	  .run = create_error, .dry_run = create_error },
	{ "bdev_error_inject_error", .run = inject_error },
	{ "bdev_error_resume_pending", .run = resume_pending },
	{ "bdev_error_delete", EFFECT_DELETE, .kind = &error_kind },
	{ 0 },
};

struct module module_error = { .handlers = handlers };
