/*
 * Orders the overlapping writes of one host's controllers. A host that gives a path up sends its writes again
 * on another, maybe before the target has noticed. So a write waits for the earlier ones of other controllers
 * that share a block with it. Any reactor may call.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "util/list.h"

struct overlap_table;
struct overlap_bucket;

/* Embedded in a request. The caller sets the first group. */
struct overlap_entry {
	const void *controller;
	uint32_t nsid;
	uint64_t first_block;
	uint64_t end_block; /* The one after the last. */
	uint64_t admitted;  /* When. */

	struct overlap_bucket *bucket;
	struct list link;
};

/* NULL if there is no memory. */
struct overlap_table *overlap_table_create(void);
void overlap_table_free(struct overlap_table *table);

void overlap_add(struct overlap_table *table, struct overlap_entry *entry);
void overlap_remove(struct overlap_entry *entry);

/* Whether the table has an earlier write of another controller to one of its blocks. */
bool overlap_must_wait(struct overlap_table *table, const struct overlap_entry *entry);
