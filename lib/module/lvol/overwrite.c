/*
 * A volume may itself hold a store or an array, and then so does an earlier copy of it. A signature on the
 * destination therefore stops the copy only if neither of the snapshots has the same one.
 */
#include "module/lvol/overwrite.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void finish(struct lvol_overwrite_check *check, const struct error *error)
{
	free(check->header.iov_base);
	check->done(check, error);
}

static void read_header(struct lvol_overwrite_check *check, struct bdev *bdev,
			void (*done)(struct bdev_control_io *probe))
{
	uint32_t count = (uint32_t)MIN(LVOL_HEADER_SIZE / bdev->block_size, bdev->block_count);

	memset(check->header.iov_base, 0, LVOL_HEADER_SIZE);
	check->header.iov_len = (size_t)count * bdev->block_size;
	check->probe.io = (struct bdev_io){
		.type = BDEV_IO_READ, .iov_count = 1, .block_count = count, .iov = &check->header
	};
	bdev_submit_from_control(bdev, &check->probe, done);
}

/* `store` is all zeros unless it is a store of Heddle's. */
static enum lvol_signature identify(const struct lvol_overwrite_check *check, struct uuid *store)
{
	const char *header = check->header.iov_base;
	enum lvol_signature found = lvol_find_signature(header, LVOL_HEADER_SIZE);
	size_t offset = lvol_find_signature(header, LVOL_PAGE_SIZE) == found ? 0 : LVOL_SUPERBLOCK_STRIDE;
	const struct lvol_disk_superblock *superblock = (const void *)(header + offset);

	*store = found == LVOL_FOUND_STORE ? superblock->uuid : (struct uuid){ 0 };
	return found;
}

static bool is_what_was_found(const struct lvol_overwrite_check *check)
{
	struct uuid store;

	return check->probe.io.status == NVME_STATUS_SUCCESS && identify(check, &store) == check->found &&
	       uuid_equal(&store, &check->found_store);
}

static void source_read(struct bdev_control_io *probe)
{
	struct lvol_overwrite_check *check = container_of(probe, struct lvol_overwrite_check, probe);
	struct error error;

	error_format(&error, -EEXIST, "bdev '%s' %s; give force to destroy that", check->destination->name,
		     lvol_describe_signature(check->found));
	finish(check, is_what_was_found(check) ? NULL : &error);
}

static void base_read(struct bdev_control_io *probe)
{
	struct lvol_overwrite_check *check = container_of(probe, struct lvol_overwrite_check, probe);

	if (is_what_was_found(check))
		finish(check, NULL);
	else
		read_header(check, check->source, source_read);
}

static void destination_read(struct bdev_control_io *probe)
{
	struct lvol_overwrite_check *check = container_of(probe, struct lvol_overwrite_check, probe);
	struct error error;

	if (probe->io.status != NVME_STATUS_SUCCESS) {
		error_format(&error, -EIO, "cannot read bdev '%s': %s; give force to overwrite it anyway",
			     check->destination->name, nvme_status_name(probe->io.status));
		finish(check, &error);
		return;
	}
	check->found = identify(check, &check->found_store);
	if (check->found == LVOL_FOUND_NOTHING)
		finish(check, NULL);
	else if (check->base)
		read_header(check, check->base, base_read);
	else
		read_header(check, check->source, source_read);
}

int lvol_check_overwrite(struct lvol_overwrite_check *check, struct error *error)
{
	check->header.iov_base = aligned_alloc(LVOL_PAGE_SIZE, LVOL_HEADER_SIZE);
	if (!check->header.iov_base)
		return error_set_errno(error, -ENOMEM, "cannot read bdev '%s'", check->destination->name);
	read_header(check, check->destination, destination_read);
	return 0;
}
