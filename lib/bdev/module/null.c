/* The null device. */
#include "bdev/module/null.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/module.h"

_Alignas(4 * KIB) const char bdev_zeros[128 * KIB];

/* Apart, so that the usual case needs no stack frame. */
static OUT_OF_LINE void zero_segments(const struct bdev_io *io)
{
	iov_zero(&(struct iov_cursor){ io->iov, 0 }, bdev_io_length(io));
}

static void null_submit(struct bdev_channel *channel, struct bdev_io *io)
{
	bdev_io_complete(io, NVME_STATUS_SUCCESS);
	if (io->type != BDEV_IO_READ || io->iov->iov_base == bdev_zeros)
		return;
	/* The buffer may hold another host's data. */
	if (likely(io->iov_count == 1))
		memset(io->iov->iov_base, 0, io->iov->iov_len);
	else
		zero_segments(io);
}

static void null_destroy(struct bdev *bdev)
{
	bdev_destroyed(bdev);
	free(bdev);
}

static const struct bdev_module null_module = {
	.name = "null",
	.product_name = "Null disk",
	.submit = null_submit,
	.destroy = null_destroy,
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
			    BDEV_IO_BIT(BDEV_IO_WRITE_ZEROES) | BDEV_IO_BIT(BDEV_IO_UNMAP),
		.unmapped_reads_zeros = true,
		.reads_only_zeros = true,
		.hints = options->hints,
	};

	int result = bdev_register(bdev, &null_module, options->name, error);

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
