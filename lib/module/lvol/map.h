/* A sparse array of pointers, as a radix tree. One thread changes it, and any may read it without a lock. */
#pragma once

#include <stdatomic.h>

#include "util/macros.h"

#define LVOL_MAP_BITS 6
#define LVOL_MAP_SLOTS (1U << LVOL_MAP_BITS)
#define LVOL_MAP_END UINT32_MAX

struct lvol_map_node {
	unsigned int shift; /* 0 in a leaf. */
	void *_Atomic slots[LVOL_MAP_SLOTS];
};

/* A zeroed map is empty. Its nodes stay until it is destroyed. */
struct lvol_map {
	struct lvol_map_node *_Atomic root;
};

static inline void *lvol_map_get(const struct lvol_map *map, uint32_t index)
{
	struct lvol_map_node *node = atomic_load_explicit(&map->root, memory_order_acquire);

	if (!node || index >> node->shift >= LVOL_MAP_SLOTS)
		return NULL;
	for (;;) {
		void *slot = atomic_load_explicit(&node->slots[(index >> node->shift) % LVOL_MAP_SLOTS],
						  memory_order_acquire);

		if (!slot || node->shift == 0)
			return slot;
		node = slot;
	}
}

/* The lowest index in use from `index` on, or LVOL_MAP_END. */
uint32_t lvol_map_next(const struct lvol_map *map, uint32_t index);

#define lvol_map_for_each(index, map, first)                                    \
	for (uint32_t index = lvol_map_next(map, first); index != LVOL_MAP_END; \
	     index = lvol_map_next(map, index + 1))

/* Returns 0 or -ENOMEM. It cannot fail for an index that is in use. */
int lvol_map_set(struct lvol_map *map, uint32_t index, void *value);

/* Frees the nodes, but not the values. */
void lvol_map_destroy(struct lvol_map *map);
