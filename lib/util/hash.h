/*
 * Intrusive hash tables with chaining. Adding cannot fail: a table that gets no memory to grow is only
 * slower. The hash is not keyed, so a peer must not choose the keys that are added.
 */
#pragma once

#include <stdint.h>
#include <string.h>

#include "util/list.h"

struct hash_node {
	struct list link;
	const void *key;
	uint32_t length;
	uint32_t hash;
};

/* A zeroed table is empty, and an empty one holds no memory. It must not move while it has nodes. */
struct hash_table {
	struct list *buckets;
	size_t mask;
	size_t count;
	struct list first_bucket; /* A small table needs no other. */
};

/* The key is not copied. Several nodes may have equal keys. */
void hash_add(struct hash_table *table, struct hash_node *node, const void *key, size_t length);
void hash_remove(struct hash_table *table, struct hash_node *node);

/* The nodes with one key, in the order in which they were added, and then NULL. */
struct hash_node *hash_find(const struct hash_table *table, const void *key, size_t length);
struct hash_node *hash_find_next(const struct hash_table *table, const struct hash_node *previous);

static inline void hash_add_string(struct hash_table *table, struct hash_node *node, const char *key)
{
	hash_add(table, node, key, strlen(key));
}

static inline struct hash_node *hash_find_string(const struct hash_table *table, const char *key)
{
	return hash_find(table, key, strlen(key));
}

static inline void *hash_entry_or_null(struct hash_node *node, size_t offset)
{
	return node ? (char *)node - offset : NULL;
}

/* The struct that embeds `node`, or NULL if `node` is NULL. */
#define hash_entry(node, type, member) ((type *)hash_entry_or_null(node, offsetof(type, member)))
