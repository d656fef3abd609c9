/* Which of a namespace's identifiers change depends on how its bdev came to have new data. */
#include "control/methods/namespace_identifiers.h"

#include <string.h>

#include "util/endian.h"
#include "util/log.h"

#define EUI_GROUP 0x01
#define EUI_LOCALLY_ADMINISTERED 0x02

/* A host that stayed up must not take an empty RAM disk for the one that it had before the restart. */
static void renew_identifiers(const struct bdev *bdev, struct namespace_options *options)
{
	static struct uuid this_start;

	if (uuid_is_zero(&this_start))
		this_start = uuid_random();

	struct uuid parts[] = { this_start, bdev->uuid,
				uuid_derive(&bdev->ram_disk_number, sizeof(bdev->ram_disk_number)) };
	struct uuid uuid = bdev->uuid_is_random ? bdev->uuid : uuid_derive(parts, sizeof(parts));
	bool has_nguid = memcmp(options->nguid, &(struct uuid){ 0 }, sizeof(options->nguid)) != 0;

	options->uuid = uuid;
	if (has_nguid || !options->without_nguid)
		memcpy(options->nguid, uuid.bytes, sizeof(options->nguid));
	memset(options->eui64, 0, sizeof(options->eui64));
}

/*
 * A script gives the same UUID and NGUID at every run, and a store's volumes have theirs in each copy of it.
 * Those stay, since disks are found by them. Linux and libheddle also compare the EUI64, so that one changes.
 */
static void show_generation(const struct bdev *bdev, struct namespace_options *options)
{
	bool is_chosen = options->without_eui64 ||
			 memcmp(options->eui64, &(struct uuid){ 0 }, sizeof(options->eui64)) != 0;
	bool is_uuid_new = bdev->uuid_is_random && uuid_is_zero(&options->uuid);
	struct {
		struct uuid uuid;
		le64 generation;
	} parts = { bdev->uuid, to_le64(bdev->generation) };

	if (!bdev->generation || is_uuid_new || (is_chosen && !bdev->ram_disk_number))
		return;
	if (is_chosen)
		log_warning(
			"bdev '%s' is in RAM and has a fixed UUID, so hosts get a new eui64 in place of the "
			"given one; leave out 'uuid' to keep that",
			bdev->name);
	memcpy(options->eui64, uuid_derive(&parts, sizeof(parts)).bytes, sizeof(options->eui64));
	options->eui64[0] = (options->eui64[0] & ~EUI_GROUP) | EUI_LOCALLY_ADMINISTERED;
}

void namespace_identifiers_adjust(const struct bdev *bdev, struct namespace_options *options)
{
	if (bdev->is_recreated_empty)
		renew_identifiers(bdev, options);
	else
		show_generation(bdev, options);
}
