/* The claims of stacked bdevs on their bases, and what follows when a base changes or goes. */
#include "bdev/stack.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/core.h"
#include "util/log.h"

/* Submitting, opening and deleting recurse through a stack. */
#define MAX_LAYERS 64U

/* The last of the bdevs that share it releases it. */
struct base_claim {
	struct bdev_claim claim;
	char owner[BDEV_NAME_SIZE + 16];
	struct list users; /* struct bdev_base */
};

unsigned int bdev_base_count(const struct bdev *bdev)
{
	return bdev->core->base_count;
}

struct bdev *bdev_base(const struct bdev *bdev, unsigned int index)
{
	const struct bdev_base *base = &bdev->core->bases[index];

	assert(index < bdev->core->base_count);
	return base->is_removed ? NULL : base->bdev;
}

static unsigned int index_of(const struct bdev_base *base)
{
	return (unsigned int)(base - base->stacked->core->bases);
}

static void release(struct bdev_base *base)
{
	struct base_claim *claim = base->claim;

	base->claim = NULL;
	list_remove(&base->link);
	if (!list_is_empty(&claim->users))
		return;
	bdev_release(&claim->claim);
	free(claim);
}

void bdev_release_bases(struct bdev *bdev)
{
	struct bdev_core *core = bdev->core;

	for (unsigned int i = 0; i < core->base_count; i++) {
		if (core->bases[i].claim)
			release(&core->bases[i]);
	}
	free(core->bases);
	core->bases = NULL;
	core->base_count = 0;
}

/* Going on without a base */

static void finish_removal(struct reactor_iter *iter)
{
	struct bdev_base *base = container_of(iter, struct bdev_base, iter);

	release(base);
	bdev_put(base->stacked);
}

static void close_on_reactor(struct reactor_iter *iter, struct reactor *reactor)
{
	const struct bdev_base *base = container_of(iter, struct bdev_base, iter);
	const struct bdev_channel *channel = base->stacked->core->reactors[reactor->index].channel;
	struct bdev_channel **below = channel ? &channel->core->bases[index_of(base)] : NULL;

	if (below && *below) {
		bdev_channel_close(*below);
		*below = NULL;
	}
	for_each_reactor_continue(iter);
}

static void close_channels(struct bdev_drain *drain)
{
	for_each_reactor(&container_of(drain, struct bdev_base, drain)->iter, close_on_reactor,
			 runtime_control(), finish_removal);
}

static bool has_other_base(const struct bdev_base *base)
{
	for (unsigned int i = 0; i < bdev_base_count(base->stacked); i++) {
		if (i != index_of(base) && bdev_base(base->stacked, i))
			return true;
	}
	return false;
}

static void lose(struct bdev_base *base)
{
	struct bdev *stacked = base->stacked;

	if (!stacked->module->ops.base_removed || !has_other_base(base)) {
		bdev_delete(stacked, NULL, NULL);
		return;
	}
	log_warning("bdev '%s' goes on without its base '%s'", stacked->name, base->bdev->name);
	base->is_removed = true;
	bdev_get(stacked);
	bdev_drain(base->bdev, &base->drain, runtime_control(), close_channels);
	stacked->module->ops.base_removed(stacked->user, index_of(base));
}

static void base_changed(struct bdev_claim *claim, enum bdev_event event)
{
	list_for_each(struct bdev_base, base, &container_of(claim, struct base_claim, claim)->users, link) {
		const struct bdev *stacked = base->stacked;

		if (bdev_is_deleted(stacked))
			continue;
		if (event == BDEV_EVENT_REMOVED)
			lose(base);
		else if (stacked->module->ops.base_resized)
			stacked->module->ops.base_resized(stacked->user, index_of(base),
							  base->bdev->block_count);
	}
}

/* Claiming */

/* NULL unless it is claimed as a base. */
static struct base_claim *claim_on(const struct bdev *bdev)
{
	return bdev->claim && bdev->claim->event == base_changed
		       ? container_of(bdev->claim, struct base_claim, claim)
		       : NULL;
}

static struct base_claim *share_or_claim(struct bdev *bdev, const struct bdev *stacked, const char *name,
					 struct error *error)
{
	struct base_claim *claim = claim_on(bdev);

	if (claim && stacked->module->shares_bases &&
	    container_of(claim->users.next, struct bdev_base, link)->stacked->module == stacked->module)
		return claim;
	claim = calloc(1, sizeof(*claim));
	if (!claim) {
		error_format_errno(error, -ENOMEM, "bdev '%s'", name);
		return NULL;
	}
	snprintf(claim->owner, sizeof(claim->owner), "bdev '%s'", name);
	claim->claim = (struct bdev_claim){ .owner = claim->owner, .event = base_changed };
	list_init(&claim->users);
	if (bdev_claim(bdev, &claim->claim, error) == 0)
		return claim;
	free(claim);
	return NULL;
}

int bdev_claim_bases(struct bdev *bdev, const char *name, const char *const *bases, struct error *error)
{
	struct bdev_core *core = bdev->core;
	unsigned int count = 0;

	while (bases && bases[count])
		count++;
	core->bases = count ? calloc(count, sizeof(*core->bases)) : NULL;
	if (count && !core->bases)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	for (; core->base_count < count; core->base_count++) {
		struct bdev_base *base = &core->bases[core->base_count];

		if (bdev_lookup(bases[core->base_count], &base->bdev, error) < 0)
			return error->code;
		if (base->bdev->layers >= MAX_LAYERS)
			return error_set(error, -E2BIG,
					 "bdev '%s': at most %u bdevs may be stacked on a device", name,
					 MAX_LAYERS);
		base->claim = share_or_claim(base->bdev, bdev, name, error);
		if (!base->claim)
			return error->code;
		base->stacked = bdev;
		list_append(&base->claim->users, &base->link);
		bdev->is_recreated_empty |= base->bdev->is_recreated_empty && count == 1;
		bdev->ram_disk_number += base->bdev->ram_disk_number;
		bdev->generation += count == 1 ? base->bdev->generation : 0;
		bdev->is_remote |= base->bdev->is_remote;
		bdev->layers = MAX(bdev->layers, base->bdev->layers + 1);
	}
	return 0;
}

struct bdev *bdev_next_stacked(const struct bdev *base, const struct bdev *previous)
{
	const struct base_claim *claim = claim_on(base);

	if (!claim)
		return base->claim && base->claim->next_stacked
			       ? base->claim->next_stacked(base->claim, previous)
			       : NULL;

	const struct list *link = &claim->users;

	for (unsigned int i = 0; previous && i < bdev_base_count(previous); i++) {
		if (previous->core->bases[i].claim == claim)
			link = &previous->core->bases[i].link;
	}
	while ((link = link->next) != &claim->users) {
		struct bdev *stacked = container_of(link, struct bdev_base, link)->stacked;

		if (!bdev_is_deleted(stacked))
			return stacked;
	}
	return NULL;
}

/* Bdevs that pass their I/O on */

void bdev_inherit(struct bdev *bdev, const struct bdev *base, const struct uuid *uuid, const char *label)
{
	char base_uuid[UUID_TEXT_SIZE];
	char identity[UUID_TEXT_SIZE + BDEV_NAME_SIZE + 16];

	uuid_to_text(&base->uuid, base_uuid);
	snprintf(identity, sizeof(identity), "layer %s %s", base_uuid, label);
	*bdev = (struct bdev){
		.user = bdev,
		.uuid = uuid_is_zero(uuid) ? uuid_derive(identity, strlen(identity)) : *uuid,
		.uuid_is_random = uuid_is_zero(uuid) && base->uuid_is_random,
		.block_size = base->block_size,
		.physical_block_size = base->physical_block_size,
		.block_count = base->block_count,
		.numa_node = base->numa_node,
		.is_blank = base->is_blank,
		.skips_examine = base->skips_examine,
		.may_hold_host_data = base->may_hold_host_data,
		.storage_id = base->storage_id,
		.io_types = base->io_types | BDEV_IO_BIT(BDEV_IO_FLUSH) | BDEV_IO_BIT(BDEV_IO_WRITE_ZEROES),
		.read_only = base->read_only,
		.write_cache = base->write_cache,
		.native_fua = true,
		.unmapped_reads_zeros = base->unmapped_reads_zeros,
		.shared = base->shared,
		.has_remote_cache = bdev_has_remote_cache(base),
		.hints = base->hints,
		.limits.max_blocks[BDEV_IO_COMPARE_AND_WRITE] =
			base->limits.max_blocks[BDEV_IO_COMPARE_AND_WRITE],
	};
}

void bdev_follow_base_size(void *user, unsigned int base, uint64_t block_count)
{
	bdev_resize(user, block_count);
}
