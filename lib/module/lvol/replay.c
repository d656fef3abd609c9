/*
 * The log starts where a checkpoint began, and that is mixed with later changes. So a record may name a layer
 * or a cluster that has not been described yet. What it then builds is a part of the truth, and the
 * checkpoint's records add the rest.
 */
#include "module/lvol/replay.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static int find_or_add(struct lvol_replay *replay, uint64_t id, struct lvol_layer **layer)
{
	if (id == 0 || id >= INT64_MAX)
		return -EBADMSG;
	replay->last_id = MAX(replay->last_id, id);
	*layer = lvol_layer_find(replay->metadata, id);
	if (*layer)
		return 0;
	*layer = lvol_layer_new(id);
	if (!*layer)
		return -ENOMEM;
	lvol_layer_add(replay->metadata, *layer);
	(*layer)->references--;
	return 0;
}

static void truncate_layer(struct lvol_metadata *metadata, struct lvol_layer *layer, uint32_t size)
{
	lvol_map_for_each(index, &layer->map, size)
		lvol_cluster_free(lvol_cluster_remove(metadata, layer, index));
}

static int apply_layer(struct lvol_replay *replay, struct lvol_layer *layer, const struct lvol_record *record)
{
	struct lvol_description description;

	if (from_le16(record->length) != sizeof(struct lvol_layer_record) ||
	    !lvol_layer_decode((const struct lvol_layer_record *)record, &description))
		return -EBADMSG;
	replay->last_id = MAX(replay->last_id, description.serial);
	description.flags |= layer->description.flags & LVOL_DAMAGED;
	lvol_layer_describe(replay->metadata, layer, &description);
	truncate_layer(replay->metadata, layer, description.size);
	return 0;
}

static bool is_valid_range(const struct lvol_metadata *metadata, const struct lvol_range_record *record)
{
	size_t length = from_le16(record->head.length);
	bool has_bitmap = record->head.flags & LVOL_RECORD_HAS_BITMAP;

	if (length < LVOL_RANGE_RECORD_SIZE)
		return false;

	uint64_t first = from_le32(record->first);
	uint64_t count = from_le32(record->count);
	uint32_t physical = from_le32(record->physical);

	if (record->head.type == LVOL_RECORD_SET_DATA &&
	    (physical == 0 || physical >= metadata->superblock.cluster_count))
		return false;
	if (has_bitmap &&
	    (first % 64 != 0 || count > LVOL_BITMAP_BITS || (record->head.flags & LVOL_RECORD_HAS_CHECKSUM)))
		return false;
	return from_le32(record->index) < LVOL_MAX_CLUSTERS && count > 0 &&
	       first + count <= metadata->geometry.subclusters &&
	       length == LVOL_RANGE_RECORD_SIZE + (has_bitmap ? bitmap_size(count) : 0);
}

/* Returns how many bits have changed. */
static uint32_t fill(bitmap_word *bitmap, const struct lvol_range_record *record, bool value)
{
	uint32_t first = from_le32(record->first);
	uint32_t count = from_le32(record->count);
	uint32_t changed = 0;

	if (!(record->head.flags & LVOL_RECORD_HAS_BITMAP))
		return bitmap_fill(bitmap, first, count, value);
	for (uint32_t bit = 0; bit < count; bit += 64) {
		uint64_t valid = UINT64_MAX >> (64 - MIN(count - bit, 64));

		changed += bitmap_fill_word(bitmap, (first + bit) / 64,
					    from_le64(record->bitmap[bit / 64]) & valid, value);
	}
	return changed;
}

/* A layer owns a physical cluster only as long as it has data in it. */
static void drop_if_empty(struct lvol_metadata *metadata, struct lvol_layer *layer, uint32_t index)
{
	struct lvol_cluster *cluster = lvol_map_get(&layer->map, index);

	if (cluster->data_count > 0)
		return;
	lvol_cluster_set_physical(metadata, layer, cluster, 0);
	if (!cluster->zeros)
		lvol_cluster_free(lvol_cluster_remove(metadata, layer, index));
}

static int note_unsealed(struct lvol_replay *replay, const struct lvol_range_record *record,
			 uint64_t sequence)
{
	if (replay->unsealed_count == replay->unsealed_capacity) {
		size_t capacity = 2 * replay->unsealed_capacity + 64;
		struct lvol_unsealed *grown = reallocarray(replay->unsealed, capacity, sizeof(*grown));

		if (!grown)
			return -ENOMEM;
		replay->unsealed = grown;
		replay->unsealed_capacity = capacity;
	}
	replay->unsealed[replay->unsealed_count++] = (struct lvol_unsealed){
		.sequence = sequence,
		.layer = from_le64(record->head.layer),
		.index = from_le32(record->index),
		.physical = from_le32(record->physical),
		.first = from_le32(record->first),
		.count = from_le32(record->count),
		.checksum = from_le32(record->head.data_checksum),
	};
	return 0;
}

static int apply_range(struct lvol_replay *replay, struct lvol_layer *layer,
		       const struct lvol_range_record *record, uint64_t sequence)
{
	struct lvol_metadata *metadata = replay->metadata;

	if (!is_valid_range(metadata, record))
		return -EBADMSG;

	uint32_t index = from_le32(record->index);
	struct lvol_cluster *cluster = lvol_cluster_add(metadata, layer, index);
	bool is_whole = from_le32(record->count) == metadata->geometry.subclusters &&
			!(record->head.flags & LVOL_RECORD_HAS_BITMAP);
	int result = 0;

	if (!cluster)
		return -ENOMEM;
	if (record->head.type == LVOL_RECORD_DELETE_CLUSTER) {
		lvol_cluster_free(lvol_cluster_remove(metadata, layer, index));
		return 0;
	}
	if (record->head.type == LVOL_RECORD_SET_ZEROS) {
		result = lvol_cluster_prepare_zeros(metadata, layer, cluster, is_whole);
		if (result == 0 && cluster->zeros != lvol_all_zeros)
			fill(cluster->zeros, record, true);
	} else if (record->head.type == LVOL_RECORD_CLEAR_DATA) {
		cluster->data_count -= fill(cluster->data, record, false);
	} else {
		if (cluster->physical && cluster->physical != from_le32(record->physical))
			layer->description.flags |= LVOL_DAMAGED;
		lvol_cluster_set_physical(metadata, layer, cluster, from_le32(record->physical));
		cluster->data_count += fill(cluster->data, record, true);
		if (record->head.flags & LVOL_RECORD_HAS_CHECKSUM)
			result = note_unsealed(replay, record, sequence);
	}
	drop_if_empty(metadata, layer, index);
	return result;
}

static int apply_checkpoint(struct lvol_replay *replay, const struct lvol_record *head, uint64_t sequence)
{
	const struct lvol_checkpoint_record *record = (const struct lvol_checkpoint_record *)head;

	if (from_le16(head->length) != sizeof(*record) || from_le64(record->start_sequence) > sequence)
		return -EBADMSG;
	replay->checkpoint =
		(struct lvol_checkpoint_mark){ .start_sequence = from_le64(record->start_sequence),
					       .layer = from_le64(head->layer),
					       .index = from_le32(record->index) };
	return 0;
}

static int apply(struct lvol_replay *replay, const struct lvol_record *record, uint64_t sequence)
{
	struct lvol_layer *layer;

	if (record->type == LVOL_RECORD_CHECKPOINT)
		return apply_checkpoint(replay, record, sequence);
	if (record->type == 0 || record->type > LVOL_RECORD_CHECKPOINT ||
	    !lvol_layer_set_add(&replay->last_layers, record))
		return -EBADMSG;

	int result = find_or_add(replay, from_le64(record->layer), &layer);

	if (result < 0)
		return result;
	if (record->type == LVOL_RECORD_LAYER)
		return apply_layer(replay, layer, record);
	if (record->type != LVOL_RECORD_DELETE_LAYER)
		return apply_range(replay, layer, (const struct lvol_range_record *)record, sequence);
	lvol_layer_remove(replay->metadata, layer);
	lvol_layer_destroy(layer);
	return 0;
}

int lvol_replay_page(struct lvol_replay *replay, const struct lvol_page *page)
{
	size_t end = from_le16(page->header.length);
	int result = end <= sizeof(page->records) ? 0 : -EBADMSG;

	replay->last_layers.count = 0;
	for (size_t offset = 0; result == 0 && offset < end;) {
		const struct lvol_record *record = (const struct lvol_record *)&page->records[offset];
		size_t length = end - offset >= sizeof(*record) ? from_le16(record->length) : 0;

		if (length < sizeof(*record) || length > end - offset)
			return -EBADMSG;
		result = apply(replay, record, from_le64(page->header.sequence));
		offset += length;
	}
	return result;
}

int lvol_replay_lose(struct lvol_replay *replay, uint64_t id)
{
	struct lvol_layer *layer;
	int result = find_or_add(replay, id, &layer);

	if (result == 0)
		layer->description.flags |= LVOL_DAMAGED;
	return result;
}

/* Unsealed writes */

void lvol_replay_seal(struct lvol_replay *replay, uint64_t sequence)
{
	size_t sealed = 0;

	while (sealed < replay->unsealed_count && replay->unsealed[sealed].sequence <= sequence)
		sealed++;
	if (sealed == 0)
		return;
	replay->unsealed_count -= sealed;
	memmove(replay->unsealed, replay->unsealed + sealed,
		replay->unsealed_count * sizeof(*replay->unsealed));
}

bool lvol_replay_is_mapped(const struct lvol_replay *replay, const struct lvol_unsealed *write)
{
	const struct lvol_layer *layer = lvol_layer_find(replay->metadata, write->layer);
	const struct lvol_cluster *cluster = layer ? lvol_map_get(&layer->map, write->index) : NULL;

	return cluster && cluster->physical == write->physical &&
	       bitmap_span(cluster->data, write->first, write->count, false) < write->count;
}

void lvol_replay_undo(struct lvol_replay *replay, const struct lvol_unsealed *write)
{
	if (!lvol_replay_is_mapped(replay, write))
		return;

	struct lvol_layer *layer = lvol_layer_find(replay->metadata, write->layer);
	struct lvol_cluster *cluster = lvol_map_get(&layer->map, write->index);

	cluster->data_count -= bitmap_fill(cluster->data, write->first, write->count, false);
	drop_if_empty(replay->metadata, layer, write->index);
}

/* The check of the whole */

static bool is_damaged(const struct lvol_layer *layer)
{
	return layer->description.flags & LVOL_DAMAGED;
}

static void report(const struct lvol_replay *replay, const struct lvol_layer *layer, const char *cause)
{
	char uuid[UUID_TEXT_SIZE];
	char text[256];

	uuid_to_text(&layer->description.uuid, uuid);
	snprintf(text, sizeof(text), "volume '%s' (%s) is damaged: %s", layer->description.name, uuid, cause);
	replay->report(replay->context, text);
}

static void condemn(const struct lvol_replay *replay, struct lvol_layer *layer, const char *cause)
{
	if (!is_damaged(layer))
		report(replay, layer, cause);
	layer->description.flags |= LVOL_DAMAGED;
}

/* It gets a name and a UUID by which it can be deleted, and keeps its clusters until then. */
static void describe_unknown(struct lvol_metadata *metadata, struct lvol_layer *layer)
{
	struct lvol_description description = { .id = layer->description.id,
						.serial = layer->description.id,
						.flags = LVOL_DAMAGED };
	struct {
		struct uuid store;
		le64 id;
	} identity = { metadata->superblock.uuid, to_le64(description.id) };

	description.uuid = uuid_derive(&identity, sizeof(identity));
	snprintf(description.name, sizeof(description.name), "damaged-%" PRIu64, description.id);
	lvol_map_for_each(index, &layer->map, 0) description.size = index + 1;
	lvol_layer_describe(metadata, layer, &description);
}

static void orphan(const struct lvol_replay *replay, struct lvol_layer *layer, const char *cause)
{
	condemn(replay, layer, cause);
	layer->parent = NULL;
	layer->description.parent = layer->description.origin = 0;
}

static void link_to_parent(const struct lvol_replay *replay, struct lvol_layer *layer)
{
	struct lvol_description *description = &layer->description;

	if (description->flags & LVOL_EXTERNAL) {
		truncate_layer(replay->metadata, layer, 0);
		description->parent = description->origin = 0;
	}
	truncate_layer(replay->metadata, layer, description->size);
	layer->parent = lvol_layer_find(replay->metadata, description->parent);
	if (description->parent && !layer->parent)
		orphan(replay, layer, "its parent is missing");
	else if (layer->parent && !(layer->parent->description.flags & (LVOL_READ_ONLY | LVOL_DAMAGED)))
		orphan(replay, layer, "its parent is writable");
}

/* Each search marks its way in `absorb_until`, which is not in use yet, and ends at an earlier mark. */
static void break_circles(const struct lvol_replay *replay)
{
	list_for_each(struct lvol_layer, start, &replay->metadata->layers, link) {
		struct lvol_layer *layer = start;

		for (; layer && !layer->absorb_until; layer = layer->parent)
			layer->absorb_until = start->description.id;
		if (layer && layer->absorb_until == start->description.id)
			orphan(replay, layer, "it is its own ancestor");
	}
}

static void check_origin(const struct lvol_replay *replay, struct lvol_layer *layer)
{
	const struct lvol_layer *origin = layer->description.origin ? layer->parent : NULL;

	while (origin && origin->description.id != layer->description.origin)
		origin = origin->parent;
	layer->absorb_until = 0;
	if (layer->description.origin && (!origin || (origin->description.flags & LVOL_HIDDEN))) {
		condemn(replay, layer, "its snapshot is missing");
		layer->description.origin = 0;
	}
}

static void claim_clusters(const struct lvol_replay *replay, struct lvol_layer *layer, bitmap_word *shared)
{
	struct lvol_metadata *metadata = replay->metadata;

	lvol_map_for_each(index, &layer->map, 0)
	{
		const struct lvol_cluster *cluster = lvol_map_get(&layer->map, index);

		if (!cluster->physical || bitmap_fill(metadata->used, cluster->physical, 1, true))
			continue;
		if (!is_damaged(layer))
			bitmap_fill(shared, cluster->physical, 1, true);
		condemn(replay, layer, "one of its clusters has a second owner");
		lvol_cluster_free(lvol_cluster_remove(metadata, layer, index));
	}
}

/* Nobody can tell which of two sound layers is right about a cluster. */
static void condemn_first_owners(const struct lvol_replay *replay, const bitmap_word *shared)
{
	uint32_t count = replay->metadata->superblock.cluster_count;

	if (bitmap_span(shared, 0, count, false) == count)
		return;
	list_for_each(struct lvol_layer, layer, &replay->metadata->layers, link) {
		lvol_map_for_each(index, &layer->map, 0)
		{
			const struct lvol_cluster *cluster = lvol_map_get(&layer->map, index);

			if (cluster->physical && bitmap_test(shared, cluster->physical))
				condemn(replay, layer, "one of its clusters has a second owner");
		}
	}
}

/* A damaged layer may have given up a cluster in a record that is lost, so the others go first. */
static int find_used_clusters(const struct lvol_replay *replay)
{
	struct lvol_metadata *metadata = replay->metadata;
	const struct lvol_superblock *superblock = &metadata->superblock;
	bitmap_word *shared = calloc(1, bitmap_size(superblock->cluster_count));
	struct list damaged = LIST_INITIALIZER(damaged);

	metadata->used = shared ? calloc(1, bitmap_size(superblock->cluster_count)) : NULL;
	if (!metadata->used) {
		free(shared);
		return -ENOMEM;
	}
	for (unsigned int i = 0; i < superblock->extent_count; i++)
		bitmap_fill(metadata->used, superblock->extents[i].first, superblock->extents[i].count, true);
	list_for_each_safe(struct lvol_layer, layer, &metadata->layers, link) {
		if (is_damaged(layer)) {
			list_remove(&layer->link);
			list_append(&damaged, &layer->link);
		}
	}
	list_append_all(&metadata->layers, &damaged);
	list_for_each(struct lvol_layer, layer, &metadata->layers, link)
		claim_clusters(replay, layer, shared);
	condemn_first_owners(replay, shared);
	free(shared);
	return 0;
}

static int compare_ids(const void *a, const void *b)
{
	uint64_t first = (*(struct lvol_layer *const *)a)->description.id;
	uint64_t second = (*(struct lvol_layer *const *)b)->description.id;

	return (first > second) - (first < second);
}

static int sort_layers(struct lvol_metadata *metadata)
{
	struct lvol_layer **layers = calloc(metadata->by_id.count + 1, sizeof(struct lvol_layer *));
	size_t count = 0;

	if (!layers)
		return -ENOMEM;
	while ((layers[count] = list_pop(&metadata->layers, struct lvol_layer, link)))
		count++;
	qsort(layers, count, sizeof(struct lvol_layer *), compare_ids);
	for (size_t i = 0; i < count; i++)
		list_append(&metadata->layers, &layers[i]->link);
	free(layers);
	return 0;
}

int lvol_replay_finish(struct lvol_replay *replay)
{
	struct lvol_metadata *metadata = replay->metadata;

	list_for_each(struct lvol_layer, layer, &metadata->layers, link) {
		if (!layer->description.name[0])
			describe_unknown(metadata, layer);
		if (is_damaged(layer))
			report(replay, layer, "some of its records are lost");
	}
	list_for_each(struct lvol_layer, layer, &metadata->layers, link)
		link_to_parent(replay, layer);
	break_circles(replay);
	list_for_each(struct lvol_layer, layer, &metadata->layers, link)
		check_origin(replay, layer);

	int result = find_used_clusters(replay);

	return result < 0 ? result : sort_layers(metadata);
}
