/* Taking physical clusters, and giving them back once nothing can use them. On the home reactor. */
#pragma once

#include "module/lvol/engine.h"

/* Sizes the bitmaps for a store that grows from `old_count` clusters. Returns 0 or -ENOMEM. */
int lvol_space_resize(struct lvol_engine *engine, uint32_t old_count, uint32_t count);
void lvol_space_destroy(struct lvol_engine *engine);

/* Gives the cluster a physical one, unless it has one. Fails with -ENOSPC, or -EAGAIN while some come back.
 */
int lvol_space_allocate(struct lvol_engine *engine, struct lvol_layer *layer, struct lvol_cluster *cluster);

/* If the cluster holds no data and expects none, it loses its physical one. If it is all empty, it goes. */
void lvol_space_trim(struct lvol_engine *engine, struct lvol_layer *layer, uint32_t index);

/* These take something out of the maps. The records that say so are appended before the reactor goes on. */
void lvol_space_retire_cluster(struct lvol_engine *engine, struct lvol_layer *layer, uint32_t index);
void lvol_space_retire_layer(struct lvol_engine *engine, struct lvol_layer *layer);

/* Waits until no reactor uses what it has found in the maps before, and its I/O to the base has ended. */
void lvol_space_drain(struct lvol_engine *engine, struct lvol_waiter *waiter,
		      void (*resume)(struct lvol_waiter *waiter, int result));

/* Starts what is due. */
void lvol_space_run(struct lvol_engine *engine);
bool lvol_space_is_busy(const struct lvol_engine *engine);
