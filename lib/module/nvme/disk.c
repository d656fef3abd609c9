/* A bdev for each namespace, kept in step with the controller. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "module/nvme/controller.h"
#include "module/nvme/listing.h"
#include "module/nvme/remote.h"
#include "util/log.h"

static void stop(void *user)
{
	struct nvme_disk *disk = user;

	list_remove(&disk->link);
	nvme_controller_continue(disk->controller);
}

static const struct bdev_module nvme_module = {
	.name = "nvme",
	.product_name = "NVMe disk",
	.ops.state_size = sizeof(struct nvme_channel),
	.ops.open_channel = nvme_open_channel,
	.ops.close_channel = nvme_close_channel,
	.ops.submit = nvme_submit,
	.ops.expedite = nvme_expedite,
	.ops.stop = stop,
	.describe = nvme_describe_bdev,
};

struct bdev_nvme *bdev_nvme_of(const struct bdev *bdev, const struct heddle_namespace **ns)
{
	if (bdev->module != &nvme_module)
		return NULL;
	if (ns)
		*ns = nvme_disk_of(bdev)->ns;
	return &nvme_disk_of(bdev)->controller->base;
}

static uint32_t io_types(uint32_t flags)
{
	return BDEV_IO_BIT(BDEV_IO_READ) | BDEV_IO_BIT(BDEV_IO_WRITE) | BDEV_IO_BIT(BDEV_IO_FLUSH) |
	       (flags & HEDDLE_NAMESPACE_CAN_WRITE_ZEROES ? BDEV_IO_BIT(BDEV_IO_WRITE_ZEROES) : 0) |
	       (flags & HEDDLE_NAMESPACE_CAN_DEALLOCATE ? BDEV_IO_BIT(BDEV_IO_UNMAP) : 0) |
	       (flags & HEDDLE_NAMESPACE_CAN_COPY ? BDEV_IO_BIT(BDEV_IO_COPY) : 0);
}

static void describe(struct bdev *bdev, const struct nvme_controller *controller,
		     const struct heddle_namespace_info *ns)
{
	struct heddle_controller_info info = { .size = sizeof(info) };

	heddle_controller_get_info(controller->base.handle, &info);
	*bdev = (struct bdev){
		.user = bdev,
		.block_size = ns->block_size,
		.physical_block_size = IS_POWER_OF_TWO(ns->physical_block_size) ? ns->physical_block_size : 0,
		.block_count = ns->capacity / ns->block_size,
		.numa_node = info.numa_node,
		.io_types = io_types(ns->flags),
		.read_only = ns->flags & HEDDLE_NAMESPACE_READ_ONLY,
		.write_cache = ns->flags & HEDDLE_NAMESPACE_WRITE_CACHE,
		.allows_write_cache = controller->base.allows_write_cache,
		.native_fua = true,
		.unmapped_reads_zeros = ns->flags & HEDDLE_NAMESPACE_DEALLOCATED_READS_ZERO,
		.shared = controller->is_remote,
	};
	/* For a local SSD the target's own is as atomic, and is not limited to the SSD's one block. */
	if (bdev->shared && (ns->flags & HEDDLE_NAMESPACE_CAN_COMPARE_AND_WRITE)) {
		bdev->io_types |= BDEV_IO_BIT(BDEV_IO_COMPARE_AND_WRITE);
		bdev->limits.max_blocks[BDEV_IO_COMPARE_AND_WRITE] =
			ns->max_compare_and_write / ns->block_size;
	}
}

static int add_disk(struct nvme_controller *controller, struct heddle_namespace *ns,
		    const struct heddle_namespace_info *info, struct error *error)
{
	char name[BDEV_NAME_SIZE + 16];

	snprintf(name, sizeof(name), "%sn%u", controller->base.name, info->id);
	if (info->metadata_size > 0)
		return error_set(error, -EOPNOTSUPP,
				 "bdev '%s': its format has %u bytes of metadata per block, which cannot be "
				 "served: `nvme format --lbaf` it to one without, which erases it",
				 name, info->metadata_size);

	struct nvme_disk *disk = calloc(1, sizeof(*disk));

	if (!disk)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	describe(&disk->bdev, controller, info);
	disk->controller = controller;
	disk->ns = ns;
	if (nvme_disk_identify(disk, info, name, error) < 0 ||
	    bdev_register(&disk->bdev, &nvme_module, name, NULL, error) < 0) {
		free(disk);
		return error->code;
	}
	list_append(&controller->disks, &disk->link);
	return 0;
}

static struct nvme_disk *find_disk(const struct nvme_controller *controller,
				   const struct heddle_namespace *ns)
{
	list_for_each(struct nvme_disk, disk, &controller->disks, link) {
		if (disk->ns == ns && !bdev_is_deleted(&disk->bdev))
			return disk;
	}
	return NULL;
}

int nvme_disks_update(struct nvme_controller *controller, struct error *error)
{
	struct heddle_controller *handle = controller->base.handle;
	struct heddle_namespace_info info = { .size = sizeof(info) };
	struct error refusal = { 0 };

	list_for_each(struct nvme_disk, disk, &controller->disks, link) {
		heddle_namespace_get_info(disk->ns, &info);
		if (bdev_is_deleted(&disk->bdev))
			continue;
		if (!(info.flags & HEDDLE_NAMESPACE_REMOVED)) {
			bdev_resize(&disk->bdev, info.capacity / info.block_size);
			continue;
		}
		log_warning("bdev '%s' is deleted, since its namespace was removed", disk->bdev.name);
		bdev_delete(&disk->bdev, NULL, NULL);
	}
	for (struct heddle_namespace *ns = NULL; (ns = heddle_namespace_next(handle, ns));) {
		heddle_namespace_get_info(ns, &info);
		if (find_disk(controller, ns))
			continue;
		if (controller->requires_namespaces &&
		    nvme_remote_require(&controller->base, &info, error) < 0)
			return error->code;
		if (!nvme_remote_withhold(&controller->base, &info) &&
		    add_disk(controller, ns, &info, &refusal) < 0)
			log_limited(LOG_LEVEL_WARNING, "%s", refusal.message);
	}
	if (!refusal.code || !list_is_empty(&controller->disks))
		return 0;
	*error = refusal;
	return error->code;
}

void nvme_disks_delete(struct nvme_controller *controller)
{
	list_for_each(struct nvme_disk, disk, &controller->disks, link) {
		if (!bdev_is_deleted(&disk->bdev))
			bdev_delete(&disk->bdev, NULL, NULL);
	}
}
