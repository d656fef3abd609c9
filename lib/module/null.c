/* The null bdev and its methods. */
#include "module/null.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "control/bdev_kind.h"
#include "control/methods/params.h"
#include "control/module.h"
#include "control/result.h"

/* Apart, so that the usual case needs no stack frame. */
static OUT_OF_LINE void zero_segments(const struct bdev_io *io)
{
	iov_zero(&(struct iov_cursor){ io->iov, 0 }, bdev_io_length(io));
}

static void null_submit(void *state, struct bdev_io *io)
{
	bdev_io_complete(io, NVME_STATUS_SUCCESS);
	if (io->type != BDEV_IO_READ) {
		io->skipped_blocks = io->type == BDEV_IO_SEEK_DATA ? io->block_count : 0;
		return;
	}
	if (io->iov->iov_base == bdev_zeros)
		return;
	/* The buffer may hold another host's data. */
	if (likely(io->iov_count == 1))
		memset(io->iov->iov_base, 0, io->iov->iov_len);
	else
		zero_segments(io);
}

static const struct bdev_module null_module = {
	.name = "null",
	.product_name = "Null disk",
	.ops.submit = null_submit,
};

int bdev_null_create(const struct bdev_null_options *options, struct bdev **created, struct error *error)
{
	struct bdev *bdev = malloc(sizeof(*bdev));

	if (!bdev)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", options->name);
	*bdev = (struct bdev){
		.uuid = options->uuid,
		.block_size = options->block_size,
		.physical_block_size = options->physical_block_size,
		.block_count = options->block_count,
		.numa_node = -1,
		.io_types = BDEV_IO_BIT(BDEV_IO_READ) | BDEV_IO_BIT(BDEV_IO_WRITE) |
			    BDEV_IO_BIT(BDEV_IO_WRITE_ZEROES) | BDEV_IO_BIT(BDEV_IO_UNMAP) | BDEV_SEEK_TYPES,
		.unmapped_reads_zeros = true,
		.reads_only_zeros = true,
		.is_blank = true,
		.hints = options->hints,
	};

	int result = bdev_register(bdev, &null_module, options->name, NULL, error);

	if (result < 0)
		free(bdev);
	else
		*created = bdev;
	return result;
}

int bdev_null_resize(struct bdev *bdev, uint64_t mebibytes, struct error *error)
{
	if (bdev->module != &null_module)
		return error_set(error, -EINVAL, "bdev '%s' is not a null bdev", bdev->name);

	uint64_t least = DIV_ROUND_UP(bdev->block_count * bdev->block_size, MIB);

	if (mebibytes < least || mebibytes > INT64_MAX / MIB)
		return error_set(error, -EINVAL,
				 "bdev '%s' can only grow: new_size must be from %" PRIu64 " to %lu MiB",
				 bdev->name, least, INT64_MAX / MIB);
	bdev_resize(bdev, mebibytes * MIB / bdev->block_size);
	return 0;
}

/* Methods */

static int create_null(struct call *call)
{
	struct bdev_null_options options = {
		.name = call_string(call, "name"),
		.block_count = (uint64_t)call_number(call, "num_blocks"),
		.block_size = (uint32_t)call_number(call, "block_size"),
		.physical_block_size = (uint32_t)call_number(call, "physical_block_size"),
		.hints.preferred_write_granularity =
			(uint32_t)call_number(call, "preferred_write_granularity"),
		.hints.preferred_write_alignment = (uint32_t)call_number(call, "preferred_write_alignment"),
		.hints.optimal_write_size = (uint32_t)call_number(call, "optimal_write_size"),
		.hints.preferred_unmap_granularity =
			(uint32_t)call_number(call, "preferred_unmap_granularity"),
		.hints.preferred_unmap_alignment = (uint32_t)call_number(call, "preferred_unmap_alignment"),
	};
	char uuid[UUID_TEXT_SIZE];
	struct bdev *bdev;

	if (param_uuid(call->params, "uuid", &options.uuid, &call->error) < 0 ||
	    bdev_null_create(&options, &bdev, &call->error) < 0)
		return call->error.code;

	/* Unlike a RAM disk, it comes back with the same contents, so it keeps its identity. */
	uuid_to_text(&bdev->uuid, uuid);
	put_string(call->saved, "uuid", uuid);
	return call_return(call, json_string(bdev->name));
}

static int check_resize(struct call *call)
{
	int64_t mebibytes = call_number(call, "new_size");
	int64_t blocks = mebibytes * (int64_t)MIB / MAX(param_number(call->saved, "block_size", 0), 1);

	if (blocks < param_number(call->saved, "num_blocks", 0))
		return error_set(&call->error, -EINVAL,
				 "bdev %s is larger than %" PRId64 " MiB already, and can only grow",
				 param_string(call->saved, "name"), mebibytes);
	put_number(call->saved, "num_blocks", (uint64_t)blocks);
	return 0;
}

static int resize_null(struct call *call)
{
	struct bdev *bdev;

	if (bdev_lookup(param_string(call->saved, "name"), &bdev, &call->error) < 0)
		return call->error.code;
	return bdev_null_resize(bdev, (uint64_t)call_number(call, "new_size"), &call->error);
}

static const struct object_kind null_kind = { BDEV_KIND(&null_module), .make_key = bdev_kind_make_key };

static const struct handler handlers[] = {
	{ "bdev_null_create", EFFECT_CREATE, &null_kind, .run = create_null, .dry_run = create_null },
	{ "bdev_null_resize", EFFECT_CHANGE, &null_kind, .check = check_resize, .run = resize_null },
	{ "bdev_null_delete", EFFECT_DELETE, .kind = &null_kind },
	{ 0 },
};

struct module module_null = { .handlers = handlers };
