/* Storage IDs, and how they and the suspicion of a host's data pass through stacks of bdevs. */
#include "bdev/origin.h"

#include "bdev/module.h"
#include "bdev/stack.h"

/* The label keeps it apart from a UUID that is derived from the same facts, which hosts do see. */
static struct uuid derive_id(const void *facts, size_t length)
{
	struct uuid parts[] = { { .bytes = "storage" }, uuid_derive(facts, length) };

	return uuid_derive(parts, sizeof(parts));
}

void bdev_set_storage_id(struct bdev *bdev, const void *facts, size_t length)
{
	bdev->storage_id = derive_id(facts, length);
	bdev->may_hold_host_data = true;
}

struct uuid bdev_storage_id_above(const struct bdev *base)
{
	const struct uuid *id = &base->storage_id;

	return uuid_is_zero(id) ? *id : derive_id(id, sizeof(*id));
}

void bdev_inherit_origin(struct bdev *bdev, const struct bdev *base)
{
	if (uuid_is_zero(&bdev->storage_id))
		bdev->storage_id = bdev_storage_id_above(base);
	bdev->may_hold_host_data |= base->may_hold_host_data || base->skips_examine;
}

/* A disk with a store may become a mirror's first member, and members may change places. */
static bool has_storage_id(const struct bdev *bdev, const struct uuid *id)
{
	for (unsigned int i = 0; i < bdev_base_count(bdev); i++) {
		if (bdev_base(bdev, i) && bdev_is_storage_id_from(bdev_base(bdev, i), id))
			return true;
	}
	return uuid_equal(id, &bdev->storage_id) ||
	       (bdev->module->has_member_id && bdev->module->has_member_id(bdev, id));
}

bool bdev_is_storage_id_from(const struct bdev *base, const struct uuid *id)
{
	struct uuid above = bdev_storage_id_above(base);

	return !uuid_is_zero(id) && (uuid_equal(id, &above) || has_storage_id(base, id));
}

bool bdev_trusts_format(const struct bdev *bdev, const struct uuid *id)
{
	return !bdev->may_hold_host_data || bdev->must_examine || has_storage_id(bdev, id);
}

void bdev_note_host_data(struct bdev *bdev)
{
	if (bdev->module->note_host_data && !bdev->read_only)
		bdev->module->note_host_data(bdev);
	for (unsigned int i = 0; i < bdev_base_count(bdev); i++) {
		struct bdev *base = bdev_base(bdev, i);

		if (!base || bdev_is_deleted(base))
			continue;
		bdev_note_host_data(base);
		bdev->may_hold_host_data |= base->may_hold_host_data;
	}
}
