/* Applies the log's records to the metadata in memory, and checks the result. Nothing here does I/O. */
#pragma once

#include "module/lvol/metadata.h"

/* Where an unfinished checkpoint goes on. */
struct lvol_checkpoint_mark {
	uint64_t start_sequence;
	uint64_t layer;
	uint32_t index;
};

/* A write whose data may not have reached the medium. */
struct lvol_unsealed {
	uint64_t sequence;
	uint64_t layer;
	uint32_t index;
	uint32_t physical;
	uint32_t first;
	uint32_t count;
	uint32_t checksum;
};

struct lvol_replay {
	struct lvol_metadata *metadata;
	/* Gets a sentence about each damaged layer. */
	void (*report)(void *context, const char *text);
	void *context;

	struct lvol_checkpoint_mark checkpoint;
	struct lvol_layer_set last_layers; /* Of the last page. */
	uint64_t last_id;
	struct lvol_unsealed *unsealed;
	size_t unsealed_count;
	size_t unsealed_capacity;
};

/* The page's checksum is right. Fails with -EBADMSG or -ENOMEM. */
int lvol_replay_page(struct lvol_replay *replay, const struct lvol_page *page);

/* Some records of this layer are lost. Fails in the same ways. */
int lvol_replay_lose(struct lvol_replay *replay, uint64_t id);

/* Forgets the unsealed writes of the pages up to `sequence`. */
void lvol_replay_seal(struct lvol_replay *replay, uint64_t sequence);

/* Whether any of the write's subclusters is still mapped. lvol_replay_undo() unmaps them. */
bool lvol_replay_is_mapped(const struct lvol_replay *replay, const struct lvol_unsealed *write);
void lvol_replay_undo(struct lvol_replay *replay, const struct lvol_unsealed *write);

/*
 * Links the layers, and finds the clusters in use. A layer that contradicts another becomes LVOL_DAMAGED, so
 * the result is always consistent. Returns 0 or -ENOMEM.
 */
int lvol_replay_finish(struct lvol_replay *replay);
