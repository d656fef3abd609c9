/*
 * The identifiers of a namespace's bdev. Some models of SSD report the same ones on every unit. The first
 * such SSD keeps them, as it would alone, and a later one leaves out those that are taken.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/origin.h"
#include "module/nvme/controller.h"
#include "module/nvme/remote.h"
#include "util/log.h"

/*
 * The identifiers that a namespace of an SSD has had in this run. It leaves out the same ones when it is
 * attached again, and no other SSD gets those that it has used, since hosts may still know it by them.
 */
struct id_record {
	struct list link;
	struct uuid key;
	unsigned int duplicates;
	char serial[sizeof(((struct heddle_controller_info *)0)->serial)];
	struct uuid uuid;
	uint8_t nguid[16];
	uint8_t eui64[8];
};

static struct list id_records = LIST_INITIALIZER(id_records);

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

/* As in SPDK, the bdev's UUID is the namespace's NGUID, or else its UUID. Without either it is derived. */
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
	disk->own_uuid = bdev->uuid;
	if (!disk->controller->base.prefers_uuid && memcmp(bdev->nguid, none, sizeof(none)) != 0)
		memcpy(bdev->uuid.bytes, bdev->nguid, sizeof(bdev->nguid));
}

/*
 * Hosts are told neither the serial number nor the NQN. An SSD's NQN may change with its firmware. The
 * namespace's identifiers are left out, because the operator may accept a copy in its place.
 */
static void set_storage_id(struct nvme_disk *disk, const struct heddle_namespace_info *ns)
{
	struct heddle_controller_info info = { .size = sizeof(info) };
	char facts[sizeof(info) + 16];

	heddle_controller_get_info(disk->controller->base.handle, &info);
	snprintf(facts, sizeof(facts), "%s\t%s\t%u", info.serial, disk->bdev.shared ? info.subsystem_nqn : "",
		 ns->id);
	bdev_set_storage_id(&disk->bdev, facts, strlen(facts));
}

static bool is_set_and_equal(const uint8_t *ours, const uint8_t *theirs, size_t size)
{
	static const uint8_t none[sizeof(struct uuid)];

	return memcmp(ours, none, size) != 0 && memcmp(ours, theirs, size) == 0;
}

/* Which of the namespace's identifiers are these. A UUID and an NGUID stand in for each other. */
static unsigned int common_ids(const struct heddle_namespace_info *ns, const struct uuid *uuid,
			       const uint8_t *nguid, const uint8_t *eui64)
{
	const size_t size = sizeof(*uuid);
	unsigned int ids = is_set_and_equal(ns->eui64, eui64, sizeof(ns->eui64)) ? BDEV_NVME_ID_EUI64 : 0;

	if (is_set_and_equal(ns->uuid, uuid->bytes, size) || is_set_and_equal(ns->uuid, nguid, size))
		ids |= BDEV_NVME_ID_UUID;
	if (is_set_and_equal(ns->nguid, uuid->bytes, size) || is_set_and_equal(ns->nguid, nguid, size))
		ids |= BDEV_NVME_ID_NGUID;
	return ids;
}

/* Which of its identifiers other SSDs have or had. None if it is one of those, through another port. */
static unsigned int find_duplicates(const struct nvme_disk *disk, const struct heddle_namespace_info *ns)
{
	struct heddle_controller_info info = { .size = sizeof(info) };
	unsigned int ids = 0;

	for (struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev)) {
		if (!bdev_nvme_of(bdev, NULL) || bdev->shared)
			continue;
		if (uuid_equal(&disk->serial_key, &nvme_disk_of(bdev)->serial_key)) {
			if (ns->flags & HEDDLE_NAMESPACE_SHARED)
				return nvme_disk_of(bdev)->duplicates;
			ids |= BDEV_NVME_ID_SERIAL;
		}
		ids |= common_ids(ns, &nvme_disk_of(bdev)->own_uuid, bdev->nguid, bdev->eui64);
	}
	/* By the serial number alone, since new firmware may change the rest of the key. */
	heddle_controller_get_info(disk->controller->base.handle, &info);
	list_for_each(struct id_record, record, &id_records, link) {
		if (strcmp(record->serial, info.serial) != 0)
			ids |= common_ids(ns, &record->uuid, record->nguid, record->eui64);
	}
	return ids;
}

static struct id_record *find_id_record(const struct uuid *key)
{
	list_for_each(struct id_record, record, &id_records, link) {
		if (uuid_equal(&record->key, key))
			return record;
	}
	return NULL;
}

static unsigned int recorded_duplicates(const struct nvme_disk *disk, const struct heddle_namespace_info *ns)
{
	struct uuid address_key = derive_uuid(disk->controller, ns, BDEV_NVME_ID_SERIAL);
	const struct id_record *record = find_id_record(&address_key);

	if (!record)
		record = find_id_record(&disk->serial_key);
	return record ? record->duplicates : 0;
}

static int record_identifiers(const struct nvme_disk *disk, const struct heddle_namespace_info *ns)
{
	struct heddle_controller_info info = { .size = sizeof(info) };
	struct uuid key = derive_uuid(disk->controller, ns, disk->duplicates);
	struct id_record *record = find_id_record(&key);

	if (!record) {
		record = calloc(1, sizeof(*record));
		if (!record)
			return -ENOMEM;
		list_append(&id_records, &record->link);
	}
	heddle_controller_get_info(disk->controller->base.handle, &info);
	record->key = key;
	record->duplicates = disk->duplicates;
	record->uuid = disk->own_uuid;
	memcpy(record->serial, info.serial, sizeof(record->serial));
	memcpy(record->nguid, disk->bdev.nguid, sizeof(record->nguid));
	memcpy(record->eui64, disk->bdev.eui64, sizeof(record->eui64));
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
	disk->duplicates = find_duplicates(disk, ns) | recorded_duplicates(disk, ns);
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

	const struct bdev *duplicate = bdev_find(uuid);

	if (!duplicate)
		return 0;

	bool is_detectable = !disk->controller->detects_duplicates && !disk->bdev.shared &&
			     !duplicate->shared && bdev_nvme_of(duplicate, NULL);

	return error_set(
		error, -EEXIST,
		"bdev '%s': bdev '%s' has the same UUID. If this is another path to that disk, attach "
		"it under the same controller name; if not, %s",
		name, duplicate->name,
		is_detectable ? "attach it anew without duplicate_ids"
			      : "give one of them other identifiers");
}

int nvme_disk_identify(struct nvme_disk *disk, const struct heddle_namespace_info *ns, const char *name,
		       struct error *error)
{
	struct nvme_controller *controller = disk->controller;

	disk->serial_key = derive_uuid(controller, ns, 0);
	disk->duplicates = listed_duplicates(&controller->base.duplicates, ns->id);
	if (controller->detects_duplicates && !disk->bdev.shared && detect_duplicates(disk, ns, name) < 0)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	set_identifiers(disk, ns, disk->duplicates);
	set_storage_id(disk, ns);
	if (disk->bdev.shared)
		nvme_remote_restore(&controller->base, ns, &disk->bdev);
	if (check_uuid(disk, name, error) < 0)
		return error->code;

	int changed = disk->bdev.shared ? nvme_remote_record(&controller->base, ns, &disk->bdev) : 0;

	controller->has_unsaved_namespaces |= changed > 0;
	if (changed < 0 || (!disk->bdev.shared && record_identifiers(disk, ns) < 0))
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	return 0;
}
