/*
 * The identifiers of a namespace's bdev. Some models of SSD report the same ones on every unit. The first
 * such SSD keeps them, as it would alone, and a later one leaves out those that are taken.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/module/nvme/controller.h"
#include "util/log.h"

/* What an SSD's namespace has left out. It does so again when it is attached again, whatever else is there.
 */
struct precedent {
	struct list link;
	struct uuid key;
	unsigned int ids;
};

static struct list precedents = LIST_INITIALIZER(precedents);

/* One that is the same at every attach. With a serial number that is not unique, the address stands in. */
static struct uuid derive_uuid(const struct nvme_controller *controller,
			       const struct heddle_namespace_info *ns, unsigned int duplicates)
{
	struct heddle_controller_info info = { .size = sizeof(info) };
	struct heddle_path_info path = { .size = sizeof(path) };
	char name[sizeof(info) + sizeof(path.transport) + 64];
	uint64_t eui64;

	heddle_controller_get_info(controller->base.handle, &info);
	if (duplicates & BDEV_NVME_ID_SERIAL)
		heddle_path_get_info(controller->base.handle, 0, NULL, &path);
	memcpy(&eui64, ns->eui64, sizeof(eui64));
	snprintf(name, sizeof(name), "nvme\t%s\t%s\t%s\t%u\t%016llx%s", info.subsystem_nqn, info.model,
		 info.serial, ns->id, (unsigned long long)be64toh(eui64), path.transport);
	return uuid_derive(name, strlen(name));
}

/* The UUID is its own, or else its NGUID as SPDK takes it, or else derived. */
static void set_identifiers(struct nvme_disk *disk, const struct heddle_namespace_info *ns,
			    unsigned int duplicates)
{
	static const uint8_t none[sizeof(ns->uuid)];
	struct bdev *bdev = &disk->bdev;

	memcpy(bdev->uuid.bytes, duplicates & BDEV_NVME_ID_UUID ? none : ns->uuid, sizeof(ns->uuid));
	memcpy(bdev->nguid, duplicates & BDEV_NVME_ID_NGUID ? none : ns->nguid, sizeof(ns->nguid));
	memcpy(bdev->eui64, duplicates & BDEV_NVME_ID_EUI64 ? none : ns->eui64, sizeof(ns->eui64));
	if (uuid_is_zero(&bdev->uuid))
		memcpy(bdev->uuid.bytes, bdev->nguid, sizeof(bdev->nguid));
	if (uuid_is_zero(&bdev->uuid))
		bdev->uuid = derive_uuid(disk->controller, ns, duplicates);
}

static bool is_set_and_equal(const uint8_t *ours, const uint8_t *theirs, size_t size)
{
	static const uint8_t none[sizeof(struct uuid)];

	return memcmp(ours, none, size) != 0 && memcmp(ours, theirs, size) == 0;
}

/* A bdev's UUID and NGUID stand in for each other, so each is compared with both. */
static bool is_taken_by(const uint8_t *id, const struct bdev *other)
{
	return is_set_and_equal(id, other->uuid.bytes, sizeof(other->uuid.bytes)) ||
	       is_set_and_equal(id, other->nguid, sizeof(other->nguid));
}

/* Which of its identifiers the bdevs of SSDs have. None if it is one of those, through another port. */
static unsigned int find_duplicates(const struct nvme_disk *disk, const struct heddle_namespace_info *ns)
{
	unsigned int ids = 0;

	for (struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev)) {
		if (!bdev_nvme_of(bdev, NULL) || bdev->shared)
			continue;
		if (uuid_equal(&disk->serial_key, &nvme_disk_of(bdev)->serial_key)) {
			if (ns->flags & HEDDLE_NAMESPACE_SHARED)
				return nvme_disk_of(bdev)->duplicates;
			ids |= BDEV_NVME_ID_SERIAL;
		}
		ids |= is_taken_by(ns->uuid, bdev) ? BDEV_NVME_ID_UUID : 0;
		ids |= is_taken_by(ns->nguid, bdev) ? BDEV_NVME_ID_NGUID : 0;
		ids |= is_set_and_equal(ns->eui64, bdev->eui64, sizeof(ns->eui64)) ? BDEV_NVME_ID_EUI64 : 0;
	}
	return ids;
}

static struct precedent *find_precedent(const struct nvme_disk *disk, const struct heddle_namespace_info *ns)
{
	struct uuid address_key = derive_uuid(disk->controller, ns, BDEV_NVME_ID_SERIAL);

	list_for_each(struct precedent, precedent, &precedents, link) {
		if (uuid_equal(&precedent->key,
			       precedent->ids & BDEV_NVME_ID_SERIAL ? &address_key : &disk->serial_key))
			return precedent;
	}
	return NULL;
}

static int add_precedent(const struct nvme_disk *disk, const struct heddle_namespace_info *ns)
{
	struct precedent *precedent = find_precedent(disk, ns);

	if (!precedent) {
		precedent = calloc(1, sizeof(*precedent));
		if (!precedent)
			return -ENOMEM;
		list_append(&precedents, &precedent->link);
	}
	precedent->key = derive_uuid(disk->controller, ns, disk->duplicates);
	precedent->ids = disk->duplicates;
	return 0;
}

static unsigned int listed_duplicates(const struct bdev_nvme_duplicates *list, uint32_t nsid)
{
	unsigned int ids = 0;

	for (size_t i = 0; i < list->count; i++)
		ids |= list->entries[i].nsid == nsid ? list->entries[i].ids : 0;
	return ids;
}

int bdev_nvme_duplicates_add(struct bdev_nvme_duplicates *list, uint32_t nsid, unsigned int ids)
{
	struct bdev_nvme_duplicate *entries = reallocarray(list->entries, list->count + 1, sizeof(*entries));

	if (!entries)
		return -ENOMEM;
	list->entries = entries;
	entries[list->count++] = (struct bdev_nvme_duplicate){ nsid, ids };
	return 0;
}

static int detect_duplicates(struct nvme_disk *disk, const struct heddle_namespace_info *ns, const char *name)
{
	const struct precedent *precedent = find_precedent(disk, ns);

	disk->duplicates = find_duplicates(disk, ns) | (precedent ? precedent->ids : 0);
	if (!disk->duplicates)
		return 0;
	log_warning(
		"bdev '%s': another namespace reports the same identifiers, so this one does not use them. "
		"Keep the duplicate_ids that save_config shows for it, or the order of attaching",
		name);
	return bdev_nvme_duplicates_add(&disk->controller->base.duplicates, ns->id, disk->duplicates);
}

/* The registry would ask for another UUID, which an attach cannot give. */
static int check_uuid(const struct nvme_disk *disk, const char *name, struct error *error)
{
	char uuid[UUID_TEXT_SIZE];

	uuid_to_text(&disk->bdev.uuid, uuid);

	const struct bdev *twin = bdev_find(uuid);

	if (!twin)
		return 0;

	bool is_detectable = !disk->controller->detects_duplicates && !disk->bdev.shared && !twin->shared &&
			     bdev_nvme_of(twin, NULL);

	return error_set(
		error, -EEXIST,
		"bdev '%s': bdev '%s' has the same UUID. If this is another path to that disk, attach "
		"it under the same controller name; if not, %s",
		name, twin->name,
		is_detectable ? "attach it anew without duplicate_ids"
			      : "give one of them other identifiers");
}

int nvme_disk_identify(struct nvme_disk *disk, const struct heddle_namespace_info *ns, const char *name,
		       struct error *error)
{
	struct nvme_controller *controller = disk->controller;

	disk->serial_key = derive_uuid(controller, ns, 0);
	disk->duplicates = listed_duplicates(&controller->base.duplicates, ns->id);
	if ((controller->detects_duplicates && !disk->bdev.shared && detect_duplicates(disk, ns, name) < 0) ||
	    (disk->duplicates && add_precedent(disk, ns) < 0))
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	set_identifiers(disk, ns, disk->duplicates);
	return check_uuid(disk, name, error);
}
