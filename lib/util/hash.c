/* A table doubles when it has more nodes than buckets, and gives its buckets back when it is empty. */
#include "util/hash.h"

#include <assert.h>
#include <stdlib.h>

#include "util/crc32c.h"

/* Up to this many nodes share the first bucket. */
#define SMALL_TABLE 8U

static void free_buckets(struct hash_table *table)
{
	if (table->buckets != &table->first_bucket)
		free(table->buckets);
}

static void grow(struct hash_table *table)
{
	size_t size = 2 * MAX(table->mask + 1, SMALL_TABLE);
	struct list *buckets = reallocarray(NULL, size, sizeof(*buckets));

	if (!buckets)
		return;
	for (size_t i = 0; i < size; i++)
		list_init(&buckets[i]);
	for (size_t i = 0; i <= table->mask; i++) {
		for (struct hash_node *node; (node = list_pop(&table->buckets[i], struct hash_node, link));)
			list_append(&buckets[node->hash & (size - 1)], &node->link);
	}
	free_buckets(table);
	table->buckets = buckets;
	table->mask = size - 1;
}

void hash_add(struct hash_table *table, struct hash_node *node, const void *key, size_t length)
{
	if (table->count++ == 0) {
		list_init(&table->first_bucket);
		table->buckets = &table->first_bucket;
	} else if (table->count > MAX(table->mask + 1, SMALL_TABLE)) {
		grow(table);
	}
	*node = (struct hash_node){ .key = key, .length = (uint32_t)length, .hash = crc32c(0, key, length) };
	list_append(&table->buckets[node->hash & table->mask], &node->link);
}

void hash_remove(struct hash_table *table, struct hash_node *node)
{
	assert(table->count > 0 && list_is_linked(&node->link));
	list_remove(&node->link);
	if (--table->count > 0)
		return;
	free_buckets(table);
	*table = (struct hash_table){ 0 };
}

static struct hash_node *find_after(const struct list *bucket, const struct list *position,
				    const struct hash_node *wanted)
{
	for (struct list *link = position->next; link != bucket; link = link->next) {
		struct hash_node *node = container_of(link, struct hash_node, link);

		if (node->hash == wanted->hash && node->length == wanted->length &&
		    memcmp(node->key, wanted->key, wanted->length) == 0)
			return node;
	}
	return NULL;
}

struct hash_node *hash_find(const struct hash_table *table, const void *key, size_t length)
{
	if (table->count == 0)
		return NULL;

	struct hash_node wanted = { .key = key, .length = (uint32_t)length, .hash = crc32c(0, key, length) };
	const struct list *bucket = &table->buckets[wanted.hash & table->mask];

	return find_after(bucket, bucket, &wanted);
}

struct hash_node *hash_find_next(const struct hash_table *table, const struct hash_node *previous)
{
	return find_after(&table->buckets[previous->hash & table->mask], &previous->link, previous);
}
