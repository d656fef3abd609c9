/* Compares what a crash has left with what was promised. */
#include "world.h"

#include <inttypes.h>
#include <stdlib.h>

#include "module/lvol/lookup.h"

void sector_stamp(char *data, uint32_t tag, uint32_t number)
{
	uint64_t word = tag == TAG_ZEROS ? 0 : (uint64_t)number << 32 | tag;

	for (size_t offset = 0; offset < SECTOR; offset += sizeof(word))
		memcpy(data + offset, &word, sizeof(word));
}

uint32_t sector_tag(const char *data, uint32_t number)
{
	uint64_t word;

	memcpy(&word, data, sizeof(word));
	if (memcmp(data, data + sizeof(word), SECTOR - sizeof(word)) != 0 || (word && word >> 32 != number))
		return TAG_GARBAGE;
	return (uint32_t)word;
}

void sector_set(struct sector *sector, uint32_t tag)
{
	*sector = (struct sector){ .count = 1, .versions[0].tag = tag };
}

void world_forget(struct world *world, uint32_t moment)
{
	for (struct volume *volume = world->volumes; volume < world->volumes + MAX_VOLUMES; volume++) {
		for (struct sector *sector = volume->sectors;
		     volume->exists && sector < volume->sectors + MAX_SECTORS; sector++) {
			uint32_t first = sector->count - 1;

			while (first > 0 && sector->versions[first].safe[CRASH_POWER] > moment)
				first--;
			if (first == 0)
				continue;
			sector->count -= first;
			memmove(sector->versions, sector->versions + first,
				sector->count * sizeof(struct version));
		}
	}
}

static bool may_show(const struct sector *sector, uint32_t tag, enum crash crash, uint32_t moment)
{
	for (uint32_t i = sector->count; i-- > 0;) {
		const struct version *version = &sector->versions[i];

		if (version->tag == tag && version->submitted <= moment)
			return true;
		if (version->safe[crash] <= moment)
			break;
	}
	return false;
}

static void read_image(struct lvol_reader *reader, struct lvol_transfer *transfers, size_t count)
{
	const struct remains *remains = container_of(reader, struct remains, reader);

	for (const struct lvol_transfer *transfer = transfers; transfer < transfers + count; transfer++) {
		for (size_t done = 0; done < transfer->length; done += SECTOR)
			memcpy((char *)transfer->data + done,
			       remains->sectors[(transfer->offset + done) / SECTOR], SECTOR);
	}
}

/* A crash may tear one copy of something, but nothing more. */
static void note_report(struct lvol_reader *reader, const char *text)
{
	if (!strstr(text, "of the superblock is bad") && !strstr(text, "one bad copy"))
		error_format(&container_of(reader, struct remains, reader)->complaint, -1, "%s", text);
}

static bool has_child(const struct lvol_metadata *metadata, const struct lvol_layer *parent)
{
	list_for_each(struct lvol_layer, layer, &metadata->layers, link) {
		if (layer->parent == parent)
			return true;
	}
	return false;
}

const char *remains_open(struct remains *remains, const char *const *sectors, size_t count)
{
	struct lvol_metadata *metadata = &remains->metadata;

	lvol_metadata_init(metadata);
	remains->reader =
		(struct lvol_reader){ .size = count * SECTOR, .read = read_image, .report = note_report };
	remains->sectors = sectors;
	remains->complaint.code = 0;
	if (lvol_read_store(&remains->reader, metadata, &remains->complaint) < 0 || remains->complaint.code)
		return remains->complaint.message;
	list_for_each(struct lvol_layer, layer, &metadata->layers, link) {
		if ((layer->description.flags & (LVOL_HIDDEN | LVOL_EXTERNAL)) && !has_child(metadata, layer))
			return "a layer has leaked";
		if (layer->description.flags & LVOL_EXTERNAL)
			layer->external = (struct lvol_disk *)remains;
	}
	return metadata->committed > metadata->geometry.data_clusters ? "more is reserved than there is"
								      : NULL;
}

void remains_close(struct remains *remains)
{
	lvol_metadata_destroy(&remains->metadata);
	free(remains->reader.replay.unsealed);
}

static bool is_volume(const struct lvol_layer *layer)
{
	return !(layer->description.flags & (LVOL_HIDDEN | LVOL_EXTERNAL));
}

static const struct lvol_layer *find_layer(const struct remains *remains, const struct volume *volume)
{
	list_for_each(struct lvol_layer, layer, &remains->metadata.layers, link) {
		if (is_volume(layer) && strcmp(layer->description.name, volume->name) == 0)
			return layer;
	}
	return NULL;
}

static uint32_t tag_at(const struct remains *remains, const struct lvol_layer *layer, uint32_t number)
{
	struct lvol_extent extent;

	lvol_lookup(&remains->metadata, layer, (uint64_t)number * SECTOR, SECTOR, &extent);
	if (extent.source == LVOL_SOURCE_BASE)
		return sector_tag(remains->sectors[extent.offset / SECTOR], number);
	return extent.source == LVOL_SOURCE_ZEROS ? TAG_ZEROS : TAG_OUTSIDE;
}

static bool is_described_by(const struct remains *remains, const struct lvol_layer *layer,
			    const struct volume *volume)
{
	const struct lvol_description *description = &layer->description;
	const struct lvol_layer *origin = lvol_layer_find(&remains->metadata, description->origin);

	return uuid_equal(&description->uuid, &volume->uuid) && description->size == volume->size &&
	       !(description->flags & LVOL_READ_ONLY) == !volume->is_read_only &&
	       (origin ? uuid_equal(&origin->description.uuid, &volume->origin)
		       : uuid_is_zero(&volume->origin));
}

const char *remains_compare(struct remains *remains, const struct world *world, enum crash crash,
			    uint32_t moment)
{
	int unexpected = 0;

	list_for_each(struct lvol_layer, layer, &remains->metadata.layers, link)
		unexpected += is_volume(layer);
	for (const struct volume *volume = world->volumes; volume < world->volumes + MAX_VOLUMES; volume++) {
		const struct lvol_layer *layer = volume->exists ? find_layer(remains, volume) : NULL;

		if (!volume->exists)
			continue;
		if (!layer || !is_described_by(remains, layer, volume)) {
			error_format(&remains->complaint, -1, "volume %s is %s", volume->name,
				     layer ? "different" : "missing");
			return remains->complaint.message;
		}
		unexpected--;
		for (uint32_t number = 0; number < volume->size * (remains->metadata.cluster_size / SECTOR);
		     number++) {
			const struct sector *sector = &volume->sectors[number];
			uint32_t tag = tag_at(remains, layer, number);

			if (may_show(sector, tag, crash, moment))
				continue;
			error_format(&remains->complaint, -1,
				     "sector %u of %s has tag %u, where %u was written last", number,
				     volume->name, tag, sector->versions[sector->count - 1].tag);
			return remains->complaint.message;
		}
	}
	error_format(&remains->complaint, -1, "there is a volume too many");
	return unexpected ? remains->complaint.message : NULL;
}

void remains_adopt(struct remains *remains, struct world *world)
{
	for (struct volume *volume = world->volumes; volume < world->volumes + MAX_VOLUMES; volume++) {
		const struct lvol_layer *layer = volume->exists ? find_layer(remains, volume) : NULL;

		for (uint32_t number = 0; layer && number < MAX_SECTORS; number++)
			sector_set(&volume->sectors[number], tag_at(remains, layer, number));
	}
}
