/* The home reactor checks the space, changes the memory and appends one transaction, all in one step. */
#include "module/lvol/commit.h"

#include <errno.h>

#include "module/lvol/log.h"
#include "module/lvol/space.h"

static bool is_new(const struct lvol_metadata *metadata, const struct lvol_change *change)
{
	return !lvol_layer_find(metadata, change->description.id);
}

/* A change that needs no more than there is in use always passes. */
static int check_space(const struct lvol_metadata *metadata, struct lvol_commit *commit)
{
	uint64_t committed = metadata->committed;
	uint64_t bytes = metadata->metadata_bytes;

	for (size_t i = 0; i < commit->count; i++) {
		const struct lvol_change *change = &commit->changes[i];
		const struct lvol_layer *layer = change->layer;

		committed -= lvol_committed_by(&layer->description, layer->allocated);
		if (change->is_deletion)
			bytes -= LVOL_LAYER_COST;
		else
			committed += lvol_committed_by(&change->description,
						       MIN(layer->allocated, change->description.size));
		bytes += is_new(metadata, change) ? LVOL_LAYER_COST : 0;
	}

	uint64_t limit = MAX(metadata->committed, metadata->geometry.data_clusters);

	commit->lacking_clusters = committed > limit ? committed - limit : 0;
	return committed > limit || bytes > MAX(metadata->metadata_bytes, metadata->geometry.metadata_limit)
		       ? -ENOSPC
		       : 0;
}

static void update(struct lvol_engine *engine, const struct lvol_change *change)
{
	struct lvol_metadata *metadata = &engine->metadata;
	struct lvol_layer *layer = change->layer;
	struct lvol_layer_record record;

	if (change->description.parent != layer->description.parent)
		layer->absorbed = 0;
	lvol_map_for_each(index, &layer->map, change->description.size)
		lvol_space_retire_cluster(engine, layer, index);
	lvol_layer_describe(metadata, layer, &change->description);
	layer->parent = lvol_layer_find(metadata, change->description.parent);
	lvol_layer_encode(&change->description, &record);
	lvol_log_append(engine, &record.head);
}

static void apply(struct lvol_engine *engine, const struct lvol_commit *commit)
{
	struct lvol_metadata *metadata = &engine->metadata;

	lvol_metadata_invalidate(metadata);
	for (size_t i = 0; i < commit->count; i++) {
		if (is_new(metadata, &commit->changes[i]))
			lvol_layer_add(metadata, commit->changes[i].layer);
	}
	lvol_log_begin_transaction(engine, commit->count * sizeof(struct lvol_layer_record), commit->count);
	for (size_t i = 0; i < commit->count; i++) {
		const struct lvol_change *change = &commit->changes[i];

		if (!change->is_deletion) {
			update(engine, change);
			continue;
		}
		lvol_space_retire_layer(engine, change->layer);
		lvol_log_append(engine, &(struct lvol_record){ .type = LVOL_RECORD_DELETE_LAYER,
							       .length = to_le16(sizeof(struct lvol_record)),
							       .layer = to_le64(change->description.id) });
	}
	lvol_log_end_transaction(engine);
	/* Readers may have taken shortcuts through the old parents meanwhile. */
	lvol_metadata_invalidate(metadata);
}

static void try_commit(struct lvol_waiter *waiter, int result)
{
	struct lvol_commit *commit = container_of(waiter, struct lvol_commit, command.waiter);
	struct lvol_engine *engine = commit->command.engine;

	if (result == 0)
		result = check_space(&engine->metadata, commit);
	if (result == 0)
		result = lvol_log_reserve(engine, commit->count * sizeof(struct lvol_layer_record));
	if (result == -EAGAIN) {
		lvol_engine_block(engine, waiter, try_commit);
	} else if (result < 0) {
		lvol_command_finish(waiter, result);
	} else {
		apply(engine, commit);
		commit->command.has_applied = true;
		lvol_log_sync(engine, LVOL_FLUSHED, waiter, lvol_command_finish);
	}
}

/* So nothing changes while the base is known to fail. */
static void commit_at_home(struct message *message)
{
	struct lvol_command *command = container_of(message, struct lvol_command, message);

	lvol_log_wait(command->engine, LVOL_WRITTEN, command->engine->log.last_record, &command->waiter,
		      try_commit);
}

void lvol_commit(struct lvol_engine *engine, struct lvol_commit *commit)
{
	lvol_command_send(&commit->command, engine, commit_at_home);
}
