/* The tree grows upwards, so a small volume has few levels. A node is complete before it is linked. */
#include "module/lvol/map.h"

#include <errno.h>
#include <stdlib.h>

static uint32_t next_below(const struct lvol_map_node *node, uint64_t start, uint32_t index)
{
	for (uint64_t i = index > start ? (index - start) >> node->shift : 0; i < LVOL_MAP_SLOTS; i++) {
		const void *slot = atomic_load_explicit(&node->slots[i], memory_order_acquire);

		if (!slot)
			continue;

		uint32_t found = node->shift ? next_below(slot, start + (i << node->shift), index)
					     : (uint32_t)(start + i);

		if (found != LVOL_MAP_END)
			return found;
	}
	return LVOL_MAP_END;
}

uint32_t lvol_map_next(const struct lvol_map *map, uint32_t index)
{
	const struct lvol_map_node *root = atomic_load_explicit(&map->root, memory_order_acquire);

	return root ? next_below(root, 0, index) : LVOL_MAP_END;
}

static struct lvol_map_node *new_node(unsigned int shift, void *first)
{
	struct lvol_map_node *node = calloc(1, sizeof(*node));

	if (node) {
		node->shift = shift;
		atomic_init(&node->slots[0], first);
	}
	return node;
}

int lvol_map_set(struct lvol_map *map, uint32_t index, void *value)
{
	struct lvol_map_node *node = map->root;

	while (!node || index >> node->shift >= LVOL_MAP_SLOTS) {
		node = new_node(node ? node->shift + LVOL_MAP_BITS : 0, node);
		if (!node)
			return -ENOMEM;
		map->root = node;
	}
	while (node->shift > 0) {
		void *_Atomic *slot = &node->slots[(index >> node->shift) % LVOL_MAP_SLOTS];

		if (!*slot)
			*slot = new_node(node->shift - LVOL_MAP_BITS, NULL);
		node = *slot;
		if (!node)
			return -ENOMEM;
	}
	atomic_store_explicit(&node->slots[index % LVOL_MAP_SLOTS], value, memory_order_release);
	return 0;
}

static void free_node(struct lvol_map_node *node)
{
	for (unsigned int i = 0; node && node->shift > 0 && i < LVOL_MAP_SLOTS; i++)
		free_node(node->slots[i]);
	free(node);
}

void lvol_map_destroy(struct lvol_map *map)
{
	free_node(map->root);
	map->root = NULL;
}
