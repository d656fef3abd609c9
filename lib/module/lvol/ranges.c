/* The search reads only the maps, a little at a time. */
#include "module/lvol/ranges.h"

#include "module/lvol/lookup.h"

#define STEPS_PER_TURN 512

/* Returns false if there is no room. */
static bool add_range(struct lvol_range_search *search, struct lvol_range range, uint32_t cluster_size)
{
	struct lvol_range *last = search->ranges && search->count ? &search->ranges[search->count - 1] : NULL;

	if (last && last->offset + last->length == range.offset && last->is_zero == range.is_zero)
		last->length += range.length;
	else if (search->ranges && search->count == search->capacity)
		return false;
	else if (search->ranges)
		search->ranges[search->count++] = range;
	search->bytes += range.length;

	uint64_t end = DIV_ROUND_UP(range.offset + range.length, cluster_size);

	search->clusters += end - MAX(range.offset / cluster_size, search->next_cluster);
	search->next_cluster = end;
	return true;
}

/* Returns false at the end. */
static bool step(struct lvol_range_search *search, const struct lvol_layer *other)
{
	const struct lvol_metadata *metadata = &search->command.engine->metadata;
	uint32_t cluster_size = metadata->cluster_size;
	uint64_t size = (uint64_t)search->layer->description.size * cluster_size;
	/* A copy of a smaller snapshot may hold anything beyond its end, so all of that counts as changed. */
	uint64_t known = search->other ? (uint64_t)search->other->description.size * cluster_size : size;
	uint64_t next = search->offset;
	struct lvol_extent extent;

	if (search->offset < size && search->offset % cluster_size == 0)
		next = (uint64_t)cluster_size *
		       lvol_next_difference(metadata, search->layer, other,
					    (uint32_t)(search->offset / cluster_size));
	search->offset = MAX(search->offset, MIN(next, known));
	if (search->offset >= size) {
		search->offset = size;
		return false;
	}

	bool differs = lvol_differs(metadata, search->layer, other, search->offset, cluster_size, &extent) ||
		       search->offset >= known;
	struct lvol_range range = { search->offset, extent.length, extent.source == LVOL_SOURCE_ZEROS };

	if (search->offset < next)
		range = (struct lvol_range){ search->offset, MIN(next, size) - search->offset, true };
	if (differs && search->is_shallow)
		range = (struct lvol_range){ search->offset - search->offset % cluster_size, cluster_size,
					     false };
	if (differs && !add_range(search, range, cluster_size))
		return false;
	search->offset = range.offset + range.length;
	return true;
}

static void search_some(struct message *message)
{
	struct lvol_range_search *search = container_of(message, struct lvol_range_search, command.message);
	struct lvol_engine *engine = search->command.engine;
	const struct lvol_layer *other =
		search->is_shallow ? lvol_layer_find(&engine->metadata, search->layer->description.origin)
				   : search->other;

	for (unsigned int i = 0; i < STEPS_PER_TURN; i++) {
		if (!step(search, other)) {
			lvol_command_finish(&search->command.waiter, 0);
			return;
		}
	}
	reactor_send(engine->home, message, search_some);
}

void lvol_find_ranges(struct lvol_engine *engine, struct lvol_range_search *search)
{
	search->count = search->bytes = search->clusters = search->next_cluster = 0;
	lvol_command_send(&search->command, engine, search_some);
}
