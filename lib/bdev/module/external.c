/* Translates between the core's structures and the permanent ones that loaded modules see. */
#include "bdev/module/external.h"

#include <stdio.h>
#include <stdlib.h>

#include "bdev/module.h"
#include "reactor/runtime.h"
#include "reactor/worker.h"
#include "util/sized.h"
#include "util/text.h"

#define SAME(public, own) _Static_assert((int)(public) == (int)(own), #public " is passed on as it is")
SAME(HEDDLE_BDEV_READ, BDEV_IO_READ);
SAME(HEDDLE_BDEV_WRITE, BDEV_IO_WRITE);
SAME(HEDDLE_BDEV_FLUSH, BDEV_IO_FLUSH);
SAME(HEDDLE_BDEV_WRITE_ZEROES, BDEV_IO_WRITE_ZEROES);
SAME(HEDDLE_BDEV_UNMAP, BDEV_IO_UNMAP);
SAME(HEDDLE_BDEV_COPY, BDEV_IO_COPY);
SAME(HEDDLE_BDEV_COMPARE_AND_WRITE, BDEV_IO_COMPARE_AND_WRITE);
SAME(HEDDLE_BDEV_IO_FUA, BDEV_IO_FUA);
SAME(HEDDLE_BDEV_IO_MAY_DEALLOCATE, BDEV_IO_MAY_DEALLOCATE);

#define KNOWN_FLAGS (2 * HEDDLE_BDEV_SHARED - 1)
#define KNOWN_IO_FLAGS (HEDDLE_BDEV_IO_FUA | HEDDLE_BDEV_IO_MAY_DEALLOCATE)
#define MAX_STATUS 0x7fff

struct external_base {
	struct bdev_claim claim;
	struct heddle_bdev *above;
};

struct heddle_bdev {
	struct bdev bdev;
	struct bdev_module module;
	struct heddle_bdev_ops ops;
	void *user;
	struct work work;
	char product_name[64];
	char owner[BDEV_NAME_SIZE + 16];
	unsigned int base_count;
	struct external_base bases[HEDDLE_BDEV_MAX_BASES];
	char driver_specific[];
};

struct heddle_bdev_channel {
	struct bdev_channel channel;
	void *state;
	bool told_to_expedite;
	struct list spare_ios; /* They grow to the greatest depth seen, and then allocate no more. */
	struct bdev_channel *bases[HEDDLE_BDEV_MAX_BASES];
};

struct base_io {
	struct bdev_io io;
	struct heddle_bdev_channel *channel;
	void (*done)(void *user, int result);
	void *user;
};

static struct heddle_bdev *external_of(const struct bdev *bdev)
{
	return container_of(bdev, struct heddle_bdev, bdev);
}

static struct heddle_bdev_channel *external_channel_of(struct bdev_channel *channel)
{
	return container_of(channel, struct heddle_bdev_channel, channel);
}

static void external_submit(struct bdev_channel *channel, struct bdev_io *io)
{
	io->scratch.pointer = NULL;
	external_of(channel->bdev)
		->ops.submit(external_channel_of(channel)->state, (struct heddle_bdev_io *)io);
}

static void external_review(struct bdev_channel *channel)
{
	struct heddle_bdev_channel *own = external_channel_of(channel);
	const struct heddle_bdev_ops *ops = &external_of(channel->bdev)->ops;

	if (!channel->expedited || own->told_to_expedite || !ops->expedite)
		return;
	own->told_to_expedite = true;
	ops->expedite(own->state);
}

static void close_bases(struct heddle_bdev_channel *own, unsigned int count)
{
	for (unsigned int i = 0; i < count; i++)
		bdev_channel_close(own->bases[i]);
	for (struct base_io *spare; (spare = list_pop(&own->spare_ios, struct base_io, io.link));)
		free(spare);
}

static int external_open_channel(struct bdev_channel *channel)
{
	struct heddle_bdev_channel *own = external_channel_of(channel);
	struct heddle_bdev *external = external_of(channel->bdev);
	unsigned int opened = 0;
	int result = 0;

	own->state = external->user;
	own->told_to_expedite = false;
	list_init(&own->spare_ios);
	while (result == 0 && opened < external->base_count) {
		result = bdev_channel_open(external->bases[opened].claim.bdev, channel->reactor,
					   &own->bases[opened]);
		opened += result == 0;
	}
	if (result == 0 && external->ops.open_channel)
		result = external->ops.open_channel(external->user, own, &own->state);
	if (result < 0) {
		close_bases(own, opened);
		return result;
	}
	external_review(channel);
	return 0;
}

static void external_close_channel(struct bdev_channel *channel)
{
	struct heddle_bdev_channel *own = external_channel_of(channel);
	struct heddle_bdev *external = external_of(channel->bdev);

	if (external->ops.close_channel)
		external->ops.close_channel(own->state);
	close_bases(own, external->base_count);
}

static void release_bases(struct heddle_bdev *external)
{
	while (external->base_count > 0)
		bdev_release(&external->bases[--external->base_count].claim);
}

static void destroy_on_worker(struct work *work)
{
	struct heddle_bdev *external = container_of(work, struct heddle_bdev, work);

	if (external->ops.destroy)
		external->ops.destroy(external->user);
}

static void destroyed(struct work *work)
{
	struct heddle_bdev *external = container_of(work, struct heddle_bdev, work);

	bdev_destroyed(&external->bdev);
	free(external);
}

static void external_destroy(struct bdev *bdev)
{
	struct heddle_bdev *external = external_of(bdev);

	release_bases(external);
	if (external->ops.stop)
		external->ops.stop(external->user);
	work_submit(runtime_control(), &external->work, destroy_on_worker, destroyed);
}

static void base_changed(struct bdev_claim *claim, enum bdev_event event)
{
	struct external_base *base = container_of(claim, struct external_base, claim);
	struct heddle_bdev *external = base->above;

	if (bdev_is_deleted(&external->bdev))
		return;
	if (event == BDEV_EVENT_REMOVED)
		bdev_delete(&external->bdev, NULL, NULL);
	else if (external->ops.base_resized)
		external->ops.base_resized(external->user, (unsigned int)(base - external->bases),
					   claim->bdev->block_count);
}

static int claim_bases(struct heddle_bdev *external, const char *const *names, struct error *error)
{
	for (; names && *names; names++) {
		struct external_base *base = &external->bases[external->base_count];
		struct bdev *bdev;

		if (external->base_count == HEDDLE_BDEV_MAX_BASES)
			return error_set(error, -E2BIG, "%s: more than %d bases", external->owner,
					 HEDDLE_BDEV_MAX_BASES);
		*base = (struct external_base){ { .owner = external->owner, .event = base_changed },
						external };
		if (bdev_lookup(*names, &bdev, error) < 0 || bdev_claim(bdev, &base->claim, error) < 0)
			return error->code;
		external->base_count++;
		external->bdev.layers = MAX(external->bdev.layers, bdev->layers + 1);
		external->bdev.buffer_alignment =
			MAX(external->bdev.buffer_alignment, bdev->buffer_alignment);
	}
	return 0;
}

static int choose_uuid(struct heddle_bdev *external, const char *module_name,
		       const struct heddle_bdev_options *options, struct error *error)
{
	struct uuid parts[1 + HEDDLE_BDEV_MAX_BASES];
	struct bdev *bdev = &external->bdev;

	if (options->uuid && !uuid_from_text(&bdev->uuid, options->uuid))
		return error_set(error, -EINVAL, "%s: '%s' is not a UUID", external->owner, options->uuid);
	bdev->uuid_generated = !options->uuid;
	if (!uuid_is_zero(&bdev->uuid))
		return 0;
	parts[0] = uuid_derive(module_name, strlen(module_name));
	if (options->identity) {
		parts[1] = uuid_derive(options->identity, strlen(options->identity));
		bdev->uuid = uuid_derive(parts, 2 * sizeof(parts[0]));
	} else if (external->base_count > 0) {
		for (unsigned int i = 0; i < external->base_count; i++) {
			parts[1 + i] = external->bases[i].claim.bdev->uuid;
			bdev->uuid_by_chance |= external->bases[i].claim.bdev->uuid_by_chance;
		}
		bdev->uuid = uuid_derive(parts, (1 + external->base_count) * sizeof(parts[0]));
	}
	return 0;
}

static void take_info(struct bdev *bdev, const struct heddle_bdev_info *info)
{
	*bdev = (struct bdev){
		.block_size = info->block_size,
		.physical_block_size = info->physical_block_size,
		.block_count = info->block_count,
		.numa_node = -1,
		.io_types = info->ops & (BDEV_IO_BIT(BDEV_IO_TYPES) - 1),
		.read_only =
			(info->flags & HEDDLE_BDEV_READ_ONLY) || !(info->ops & BDEV_IO_BIT(BDEV_IO_WRITE)),
		.write_cache = info->flags & HEDDLE_BDEV_WRITE_CACHE,
		.native_fua = info->flags & HEDDLE_BDEV_DOES_FUA,
		.unmapped_reads_zeros = info->flags & HEDDLE_BDEV_UNMAPPED_READS_ZEROS,
		.shared = info->flags & HEDDLE_BDEV_SHARED,
		.limits.max_segments = (uint16_t)MIN(info->max_segments, UINT16_MAX),
		.limits.max_blocks = { [BDEV_IO_READ] = info->max_transfer_blocks,
				       [BDEV_IO_WRITE] = info->max_transfer_blocks,
				       [BDEV_IO_WRITE_ZEROES] = info->max_range_blocks,
				       [BDEV_IO_UNMAP] = info->max_range_blocks,
				       [BDEV_IO_COPY] = info->max_range_blocks,
				       [BDEV_IO_COMPARE_AND_WRITE] = info->max_compare_blocks },
	};
}

static int describe(struct heddle_bdev *external, const struct heddle_bdev_options *options,
		    struct error *error)
{
	struct heddle_bdev_info info;
	const char *fault = NULL;

	if (sized_import(&info, sizeof(info), options->info) < 0 || (info.flags & ~KNOWN_FLAGS) ||
	    info.reserved || sized_import(&external->ops, sizeof(external->ops), options->ops) < 0)
		fault = "its info or ops are missing, have no size, or are from a newer version";
	else if (!external->ops.submit || !(info.ops & HEDDLE_BDEV_OP(HEDDLE_BDEV_READ)))
		fault = "it has no submit operation, or does not read";
	else if ((info.flags & HEDDLE_BDEV_WRITE_CACHE) && !(info.ops & HEDDLE_BDEV_OP(HEDDLE_BDEV_FLUSH)))
		fault = "it has a write cache but no flush";
	if (fault)
		return error_set(error, -EINVAL, "%s: a fault in module %s: %s", external->owner,
				 external->module.name, fault);
	take_info(&external->bdev, &info);
	return 0;
}

int bdev_external_create(const char *module_name, const struct heddle_bdev_options *options,
			 struct heddle_bdev **created, struct error *error)
{
	const char *name = options->name ? options->name : "";
	size_t text_size = options->driver_specific ? strlen(options->driver_specific) + 1 : 1;
	struct heddle_bdev *external = calloc(1, sizeof(*external) + text_size);

	if (!external)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	snprintf(external->owner, sizeof(external->owner), "bdev '%s'", name);
	text_escape(external->product_name, sizeof(external->product_name),
		    options->product_name ? options->product_name : module_name);
	external->user = options->user;
	if (options->driver_specific)
		memcpy(external->driver_specific, options->driver_specific, text_size);
	external->module = (struct bdev_module){
		.name = module_name,
		.product_name = external->product_name,
		.channel_size = sizeof(struct heddle_bdev_channel),
		.open_channel = external_open_channel,
		.close_channel = external_close_channel,
		.submit = external_submit,
		.review = external_review,
		.destroy = external_destroy,
	};
	if (describe(external, options, error) < 0 || claim_bases(external, options->bases, error) < 0 ||
	    choose_uuid(external, module_name, options, error) < 0 ||
	    bdev_register(&external->bdev, &external->module, name, error) < 0) {
		release_bases(external);
		free(external);
		return error->code;
	}
	*created = external;
	return 0;
}

struct heddle_bdev *bdev_external_of(const struct bdev *bdev)
{
	return bdev->module->submit == external_submit ? external_of(bdev) : NULL;
}

const char *bdev_external_driver_specific(const struct heddle_bdev *external)
{
	return external->driver_specific;
}

void *bdev_external_user(const struct heddle_bdev *external)
{
	return external->user;
}

int heddle_bdev_get_info(const char *name, struct heddle_bdev_info *info)
{
	const struct bdev *bdev = bdev_find(name);

	if (!bdev)
		return -ENODEV;

	/*
	 * As its users see it: the core adds FUA, flush and write zeroes, and splits. A layer declares this
	 * as its own, so a new operation or flag must grow the structure, and be shown only at the new size.
	 */
	struct heddle_bdev_info own = {
		.flags = HEDDLE_BDEV_DOES_FUA | (bdev->read_only ? HEDDLE_BDEV_READ_ONLY : 0) |
			 (bdev->write_cache ? HEDDLE_BDEV_WRITE_CACHE : 0) |
			 (bdev->unmapped_reads_zeros ? HEDDLE_BDEV_UNMAPPED_READS_ZEROS : 0) |
			 (bdev->shared ? HEDDLE_BDEV_SHARED : 0),
		.ops = bdev->io_types | BDEV_IO_BIT(BDEV_IO_FLUSH) | BDEV_IO_BIT(BDEV_IO_WRITE_ZEROES),
		.block_size = bdev->block_size,
		.block_count = bdev->block_count,
		.physical_block_size = bdev->physical_block_size,
		.max_compare_blocks = bdev->limits.max_blocks[BDEV_IO_COMPARE_AND_WRITE],
	};

	sized_export(info, &own, sizeof(own));
	return 0;
}

int heddle_bdev_resize(struct heddle_bdev *bdev, uint64_t block_count)
{
	if (block_count == 0 || block_count > INT64_MAX / bdev->bdev.block_size)
		return -EINVAL;
	bdev_resize(&bdev->bdev, block_count);
	return 0;
}

static uint32_t count_segments(const struct iovec *iov, uint64_t length)
{
	uint32_t count = 0;

	for (uint64_t covered = 0; covered < length; count++)
		covered += iov[count].iov_len;
	return count;
}

void heddle_bdev_io_get(const struct heddle_bdev_io *io, struct heddle_bdev_request *request)
{
	const struct bdev_io *own = (const struct bdev_io *)io;
	struct heddle_bdev_request all = { .op = own->type, .flags = own->flags };

	/* Then the core sees to it. */
	if (!own->channel->bdev->native_fua)
		all.flags &= ~HEDDLE_BDEV_IO_FUA;
	if (own->type != BDEV_IO_FLUSH) {
		all.block = own->block;
		all.block_count = own->block_count;
	}
	if (own->type <= BDEV_IO_WRITE || own->type == BDEV_IO_COMPARE_AND_WRITE) {
		all.iov = own->iov;
		all.iov_count = own->iov_count;
	}
	if (own->type == BDEV_IO_COPY)
		all.source_block = own->source_block;
	if (own->type == BDEV_IO_COMPARE_AND_WRITE) {
		all.compare_iov = own->compare_iov;
		all.compare_iov_count = count_segments(own->compare_iov, bdev_io_length(own));
	}
	sized_export(request, &all, sizeof(all));
}

void **heddle_bdev_io_slot(struct heddle_bdev_io *io)
{
	return &((struct bdev_io *)io)->scratch.pointer;
}

static enum nvme_status status_of(const struct bdev_io *io, int result)
{
	return result > 0 && result <= MAX_STATUS ? (enum nvme_status)result
						  : bdev_status_from_errno(result, io->type);
}

void heddle_bdev_io_complete(struct heddle_bdev_io *io, int result)
{
	struct bdev_io *own = (struct bdev_io *)io;

	bdev_io_complete(own, status_of(own, result));
}

static void complete_on_reactor(struct message *message)
{
	struct bdev_io *io = container_of(message, struct bdev_io, message);

	bdev_io_complete(io, io->status);
}

void heddle_bdev_io_complete_async(struct heddle_bdev_io *io, int result)
{
	struct bdev_io *own = (struct bdev_io *)io;

	own->status = status_of(own, result);
	reactor_send(own->channel->reactor, &own->message, complete_on_reactor);
}

static void base_io_done(struct bdev_io *io)
{
	struct base_io *base_io = container_of(io, struct base_io, io);

	list_prepend(&base_io->channel->spare_ios, &io->link);
	base_io->done(base_io->user, (int)io->status);
}

int heddle_bdev_channel_submit(struct heddle_bdev_channel *channel, unsigned int base,
			       const struct heddle_bdev_request *request,
			       void (*done)(void *user, int result), void *user)
{
	struct heddle_bdev_request own;

	if (sized_import(&own, sizeof(own), request) < 0 ||
	    base >= external_of(channel->channel.bdev)->base_count || own.op >= BDEV_IO_TYPES ||
	    (own.flags & ~KNOWN_IO_FLAGS) || own.iov_count > UINT16_MAX)
		return -EINVAL;

	struct base_io *base_io = list_pop(&channel->spare_ios, struct base_io, io.link);

	if (!base_io)
		base_io = malloc(sizeof(*base_io));
	if (!base_io)
		return -ENOMEM;
	*base_io = (struct base_io){
		.io = { .type = (uint8_t)own.op,
			.flags = (uint8_t)own.flags,
			.iov_count = (uint16_t)own.iov_count,
			.block_count = own.block_count,
			.block = own.block,
			.iov = own.iov,
			.source_block = own.source_block,
			.done = base_io_done },
		.channel = channel,
		.done = done,
		.user = user,
	};
	if (own.op == BDEV_IO_COMPARE_AND_WRITE)
		base_io->io.compare_iov = own.compare_iov;

	int result = bdev_submit(channel->bases[base], &base_io->io);

	if (result < 0)
		list_prepend(&channel->spare_ios, &base_io->io.link);
	return result;
}

struct heddle_loop *heddle_bdev_channel_loop(struct heddle_bdev_channel *channel)
{
	return (struct heddle_loop *)channel->channel.reactor;
}
