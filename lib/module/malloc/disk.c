/* A RAM disk's creation and its end. */
#include "module/malloc/disk.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "env/env.h"
#include "env/shareable.h"
#include "util/handover.h"

/* Giving pages back holds a lock that page faults on the reactors may need. */
#define MAX_WORKER_LENGTH (32 * MIB)

static _Atomic uint64_t total_size;

void malloc_destroy(void *user)
{
	struct ram_disk *disk = user;

	/* Hosts are waiting, and the process is about to end. */
	if (!disk->is_handed_over)
		env_unmap(disk->memory, disk->size);
	if (disk->shared_fd >= 0)
		close(disk->shared_fd);
	total_size -= disk->size;
}

static int check_options(const struct bdev_malloc_options *options, const char *name, struct error *error)
{
	/* What an earlier process has held fits. */
	uint64_t memory =
		handover_find(&handover_incoming, "ram-disk %s", name) ? UINT64_MAX : env_memory_size();
	uint64_t taken = total_size;
	char node[PATH_MAX];

	if (bdev_check_name(name, error) < 0 || bdev_check_block_size(name, options->block_size, error) < 0)
		return error->code;
	if (options->block_count == 0)
		return error_set(error, -EINVAL, "bdev '%s': num_blocks must be at least 1", name);
	if (options->block_count > (memory - MIN(memory, taken)) / options->block_size)
		return error_set(error, -ENOMEM,
				 "bdev '%s': %" PRIu64 " blocks of %u bytes do not fit: there are %" PRIu64
				 " MiB of memory, and other RAM disks have %" PRIu64
				 " MiB; choose a smaller size, or a file",
				 name, options->block_count, options->block_size, memory / MIB, taken / MIB);
	snprintf(node, sizeof(node), "/sys/devices/system/node/node%d", options->numa_node);
	if (options->numa_node != ENV_ANY_NODE && options->numa_node != 0 && access(node, F_OK) < 0)
		return error_set(error, -EINVAL, "bdev '%s': there is no NUMA node %d; -1 stands for any",
				 name, options->numa_node);
	return 0;
}

static void init_bdev(struct bdev *bdev, const struct bdev_malloc_options *options)
{
	static uint32_t count;
	uint32_t longest = (uint32_t)(MAX_WORKER_LENGTH / options->block_size);

	*bdev = (struct bdev){
		.user = bdev,
		.uuid = options->uuid,
		.is_recreated_empty = options->is_recreated_empty,
		.ram_disk_number = ++count,
		.block_size = options->block_size,
		.physical_block_size = options->physical_block_size,
		.block_count = options->block_count,
		.numa_node = options->numa_node,
		.io_types = BDEV_IO_BIT(BDEV_IO_READ) | BDEV_IO_BIT(BDEV_IO_WRITE) |
			    BDEV_IO_BIT(BDEV_IO_WRITE_ZEROES) | BDEV_IO_BIT(BDEV_IO_UNMAP) |
			    BDEV_IO_BIT(BDEV_IO_COPY),
		.unmapped_reads_zeros = true,
		.is_in_memory = true,
		.limits.boundary = options->optimal_io_boundary,
		.limits.max_blocks = { [BDEV_IO_WRITE_ZEROES] = longest,
				       [BDEV_IO_UNMAP] = longest,
				       [BDEV_IO_COPY] = longest },
	};
}

int bdev_malloc_create(const struct bdev_malloc_options *options, struct bdev **created, struct error *error)
{
	const char *name = options->name;

	if (check_options(options, name, error) < 0)
		return error->code;

	struct ram_disk *disk = calloc(1, sizeof(*disk));

	if (!disk)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	init_bdev(&disk->bdev, options);
	bdev_offload_init(&disk->offload, 2, malloc_run_on_worker, bdev_io_complete_errno);
	disk->size = options->block_count * options->block_size;
	disk->shared_fd = handover_take_descriptor(handover_find(&handover_incoming, "ram-disk %s", name));
	disk->bdev.is_blank = disk->shared_fd < 0;
	disk->shared_size = disk->shared_fd < 0 ? 0 : ROUND_UP(disk->size, ENV_CHUNK_UNIT);
	if (disk->shared_fd >= 0)
		disk->memory = env_share_map(disk->shared_fd, disk->size);
	else if (!handover_find(&handover_incoming, "ram-disk %s", name))
		disk->memory = env_map(disk->size, options->numa_node);

	int result = disk->memory ? bdev_register(&disk->bdev, &malloc_module, name, NULL, error)
				  : error_set_errno(error, -ENOMEM, "bdev '%s': cannot map its memory", name);

	if (result < 0) {
		if (disk->memory)
			env_unmap(disk->memory, disk->size);
		if (disk->shared_fd >= 0)
			close(disk->shared_fd);
		free(disk);
		return result;
	}
	total_size += disk->size;
	*created = &disk->bdev;
	return 0;
}
