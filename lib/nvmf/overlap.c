/* A hash table of writes, by the stripe in which each begins. Those longer than a stripe share one bucket. */
#include "nvmf/overlap.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "util/assert.h"
#include "util/cache_line.h"

#define STRIPE_BLOCKS 256
#define BUCKETS 128

struct overlap_bucket {
	_Alignas(CACHE_LINE) pthread_spinlock_t lock;
	atomic_uint count; /* So that an empty bucket needs no lock. */
	struct list entries;
};

struct overlap_table {
	struct overlap_bucket buckets[BUCKETS + 1]; /* The last is for the long writes. */
};

struct overlap_table *overlap_table_create(void)
{
	struct overlap_table *table = calloc_lines(1, sizeof(*table));

	for (size_t i = 0; table && i < ARRAY_SIZE(table->buckets); i++) {
		pthread_spin_init(&table->buckets[i].lock, PTHREAD_PROCESS_PRIVATE);
		list_init(&table->buckets[i].entries);
	}
	return table;
}

void overlap_table_free(struct overlap_table *table)
{
	for (size_t i = 0; table && i < ARRAY_SIZE(table->buckets); i++) {
		assert(table->buckets[i].count == 0);
		pthread_spin_destroy(&table->buckets[i].lock);
	}
	free(table);
}

/* The odd factor keeps apart namespaces that are written at the same offset. */
static struct overlap_bucket *bucket_of(struct overlap_table *table, uint32_t nsid, uint64_t stripe)
{
	return &table->buckets[(stripe + nsid * UINT64_C(37)) % BUCKETS];
}

void overlap_add(struct overlap_table *table, struct overlap_entry *entry)
{
	struct overlap_bucket *bucket =
		entry->end_block - entry->first_block > STRIPE_BLOCKS
			? &table->buckets[BUCKETS]
			: bucket_of(table, entry->nsid, entry->first_block / STRIPE_BLOCKS);

	entry->bucket = bucket;
	pthread_spin_lock(&bucket->lock);
	list_append(&bucket->entries, &entry->link);
	bucket->count++;
	pthread_spin_unlock(&bucket->lock);
}

void overlap_remove(struct overlap_entry *entry)
{
	struct overlap_bucket *bucket = entry->bucket;

	pthread_spin_lock(&bucket->lock);
	list_remove(&entry->link);
	bucket->count--;
	pthread_spin_unlock(&bucket->lock);
}

static bool precedes(const struct overlap_entry *other, const struct overlap_entry *entry)
{
	return other->controller != entry->controller && other->nsid == entry->nsid &&
	       other->first_block < entry->end_block && entry->first_block < other->end_block &&
	       other->admitted < entry->admitted;
}

static bool has_predecessor(struct overlap_bucket *bucket, const struct overlap_entry *entry)
{
	bool found = false;

	if (bucket->count <= (bucket == entry->bucket))
		return false;
	pthread_spin_lock(&bucket->lock);
	list_for_each(struct overlap_entry, other, &bucket->entries, link)
		found = found || precedes(other, entry);
	pthread_spin_unlock(&bucket->lock);
	return found;
}

bool overlap_must_wait(struct overlap_table *table, const struct overlap_entry *entry)
{
	/* A short write may begin in the stripe before. */
	uint64_t first = (entry->first_block - MIN(entry->first_block, STRIPE_BLOCKS - 1)) / STRIPE_BLOCKS;
	uint64_t last = MIN(entry->end_block / STRIPE_BLOCKS, first + BUCKETS - 1);

	for (uint64_t stripe = first; stripe <= last; stripe++) {
		if (has_predecessor(bucket_of(table, entry->nsid, stripe), entry))
			return true;
	}
	return has_predecessor(&table->buckets[BUCKETS], entry);
}
