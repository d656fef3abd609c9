/* The life of a bdev on the control thread: registered, claimed, deleted, released, closed, destroyed. */
#include "bdev/core.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "bdev/handover.h"
#include "bdev/origin.h"
#include "util/log.h"
#include "util/text.h"

#define MIN_BLOCK_SIZE 512U
#define MAX_BLOCK_SIZE 65536U

static struct {
	struct list all;
	struct list closing; /* Those that are deleted, and not yet destroyed. */
	struct hash_table by_name;
	struct hash_table by_alias;
	struct hash_table by_uuid;
	bool expedited;
	struct list notifiers;

	unsigned int work_in_progress;
	done_fn *all_deleted; /* Set while everything is being deleted. */
	void *context;
	struct task finish;
} registry = { .all = LIST_INITIALIZER(registry.all),
	       .closing = LIST_INITIALIZER(registry.closing),
	       .notifiers = LIST_INITIALIZER(registry.notifiers) };

static struct bdev *find_by_uuid(const struct uuid *uuid)
{
	struct hash_node *node = hash_find(&registry.by_uuid, uuid, sizeof(*uuid));

	return node ? container_of(node, struct bdev_core, by_uuid)->bdev : NULL;
}

struct bdev *bdev_find(const char *name)
{
	struct hash_node *node = hash_find_string(&registry.by_name, name);
	struct uuid uuid;

	if (node)
		return container_of(node, struct bdev_core, by_name)->bdev;
	node = hash_find_string(&registry.by_alias, name);
	if (node)
		return container_of(node, struct bdev_core, by_alias)->bdev;
	return uuid_from_text(&uuid, name) ? find_by_uuid(&uuid) : NULL;
}

int bdev_lookup(const char *name, struct bdev **bdev, struct error *error)
{
	*bdev = bdev_find(name);
	return *bdev ? 0
		     : error_set(error, -ENODEV, "bdev '%s': No such device; bdev_get_bdevs lists them",
				 name);
}

static struct bdev *bdev_at(const struct list *link)
{
	return link == &registry.all ? NULL : container_of(link, struct bdev_core, link)->bdev;
}

struct bdev *bdev_first(void)
{
	return bdev_at(registry.all.next);
}

struct bdev *bdev_next(const struct bdev *bdev)
{
	return bdev_at(bdev->core->link.next);
}

void bdevs_visit_unclosed(void (*visit)(const struct bdev *bdev, void *context), void *context)
{
	list_for_each(struct bdev_core, core, &registry.all, link)
		visit(core->bdev, context);
	list_for_each(struct bdev_core, core, &registry.closing, link)
		visit(core->bdev, context);
}

const char *bdev_module_name(const struct bdev *bdev)
{
	return bdev->module->name;
}

const char *bdev_product_name(const struct bdev *bdev)
{
	return bdev->module->product_name;
}

bool bdev_count_allocated(const struct bdev *bdev, uint64_t *blocks)
{
	*blocks = bdev->block_count;
	return bdev->module->count_allocated && bdev->module->count_allocated(bdev, blocks);
}

int bdev_check_name(const char *name, struct error *error)
{
	if (registry.all_deleted)
		return error_set(error, -ESHUTDOWN, "bdev '%s': the target is shutting down", name);
	if (strlen(name) >= BDEV_NAME_SIZE)
		return error_set(error, -ENAMETOOLONG, "bdev '%.40s...': a name has at most %d bytes", name,
				 BDEV_NAME_SIZE - 1);
	if (name[0] == '\0' || !text_is_printable(name))
		return error_set(error, -EINVAL, "a bdev's name must be printable text, and not empty");
	if (bdev_find(name))
		return error_set(error, -EEXIST,
				 "bdev '%s' already exists (File exists); choose another name", name);
	return 0;
}

int bdev_check_block_size(const char *name, uint32_t block_size, struct error *error)
{
	if (IS_POWER_OF_TWO(block_size) && block_size >= MIN_BLOCK_SIZE && block_size <= MAX_BLOCK_SIZE)
		return 0;
	return error_set(error, -EINVAL,
			 "bdev '%s': block_size is %u, but must be a power of two from %u to %u", name,
			 block_size, MIN_BLOCK_SIZE, MAX_BLOCK_SIZE);
}

static int check_description(const struct bdev *bdev, const char *name, struct error *error)
{
	const struct bdev *duplicate = find_by_uuid(&bdev->uuid);

	if (bdev_check_name(name, error) < 0 || bdev_check_block_size(name, bdev->block_size, error) < 0)
		return error->code;
	if (!IS_POWER_OF_TWO(bdev->physical_block_size) || bdev->physical_block_size < MIN_BLOCK_SIZE)
		return error_set(error, -EINVAL,
				 "bdev '%s': physical_block_size is %u, but must be a power of two from %u",
				 name, bdev->physical_block_size, MIN_BLOCK_SIZE);
	if (bdev->block_count == 0 || bdev->block_count > INT64_MAX / bdev->block_size)
		return error_set(error, -EINVAL,
				 "bdev '%s': num_blocks is %" PRIu64 ", but must be from 1 to %" PRIu64, name,
				 bdev->block_count, (uint64_t)INT64_MAX / bdev->block_size);
	if (duplicate)
		return error_set(error, -EEXIST, "bdev '%s': bdev '%s' has the same UUID; give another uuid",
				 name, duplicate->name);
	return 0;
}

static int add_core(struct bdev *bdev, const char *name, const char *const *bases, struct error *error)
{
	struct bdev_core *core =
		calloc(1, sizeof(*core) + runtime_reactor_count() * sizeof(core->reactors[0]));

	if (!core)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	bdev->core = core;
	core->bdev = bdev;
	core->expedited = registry.expedited;
	list_init(&core->waiting_locks);

	int result = bdev_claim_bases(bdev, name, bases, error);

	if (result == 0)
		result = check_description(bdev, name, error);
	if (result == 0 && bdev->serialize_overlap && bdev_overlaps_create(bdev) < 0)
		result = error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	if (result < 0) {
		bdev_release_bases(bdev);
		free(core);
	}
	return result;
}

/* Hosts outlive a loss of power here, and do not send acknowledged writes again. */
static void choose_write_policy(struct bdev *bdev)
{
	for (unsigned int i = 0; i < bdev->core->base_count; i++)
		bdev->allows_write_cache |= bdev->core->bases[i].bdev->write_cache;
	bdev->write_through = bdev->write_cache && !bdev->allows_write_cache;
	bdev->write_cache &= bdev->allows_write_cache;
}

static void choose_generation(struct bdev *bdev)
{
	struct uuid source = uuid_is_renewed(&bdev->uuid) ? bdev->uuid : (struct uuid){ 0 };

	if (bdev->indirect_base) {
		bdev->generation = bdev->indirect_base->generation;
		bdev->ram_disk_number = bdev->indirect_base->ram_disk_number;
	}
	if (bdev->is_in_memory)
		source = uuid_random();
	for (size_t i = 0; i < sizeof(source.bytes); i++)
		bdev->generation ^= (uint64_t)source.bytes[i] << (i % sizeof(uint64_t) * CHAR_BIT);
}

int bdev_register(struct bdev *bdev, const struct bdev_module *module, const char *name,
		  const char *const *bases, struct error *error)
{
	assert(on_control_thread());
	choose_generation(bdev);
	bdev_take_over(bdev, name);
	if (bdev->is_in_memory)
		bdev_set_storage_id(bdev, &bdev->generation, sizeof(bdev->generation));
	if (uuid_is_zero(&bdev->uuid)) {
		bdev->uuid = uuid_random();
		bdev->uuid_is_random = true;
	}
	if (bdev->physical_block_size == 0)
		bdev->physical_block_size = bdev->block_size;
	bdev->is_remote |= bdev->shared || (bdev->indirect_base && bdev->indirect_base->is_remote);
	bdev->module = module;
	if (add_core(bdev, name, bases, error) < 0)
		return error->code;

	struct bdev_core *core = bdev->core;

	bdev->physical_block_size = MAX(bdev->physical_block_size, bdev->block_size);
	text_copy(bdev->name, sizeof(bdev->name), name);
	hash_add_string(&registry.by_name, &core->by_name, bdev->name);
	hash_add(&registry.by_uuid, &core->by_uuid, &bdev->uuid, sizeof(bdev->uuid));
	list_append(&registry.all, &core->link);
	choose_write_policy(bdev);
	bdev_update_fast_path(bdev);
	log_info("bdev '%s' created: %" PRIu64 " blocks of %u bytes", name, bdev->block_count,
		 bdev->block_size);
	list_for_each(struct bdev_notifier, notifier, &registry.notifiers, link) {
		if (notifier->added)
			notifier->added(bdev);
	}
	bdev_start_examining(bdev);
	return 0;
}

static void drop_alias(struct bdev *bdev)
{
	if (bdev->alias)
		hash_remove(&registry.by_alias, &bdev->core->by_alias);
	free(bdev->alias);
	bdev->alias = NULL;
}

int bdev_set_alias(struct bdev *bdev, const char *alias, struct error *error)
{
	if (bdev->alias && strcmp(bdev->alias, alias) == 0)
		return 0;
	drop_alias(bdev);
	if (bdev_check_name(alias, error) < 0)
		return error->code;
	bdev->alias = strdup(alias);
	if (!bdev->alias)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", alias);
	hash_add_string(&registry.by_alias, &bdev->core->by_alias, bdev->alias);
	return 0;
}

void bdev_set_read_only(struct bdev *bdev)
{
	bdev->read_only = true;
	bdev_update_fast_path(bdev);
}

void bdev_register_notifier(struct bdev_notifier *notifier)
{
	if (!list_is_linked(&notifier->link))
		list_append(&registry.notifiers, &notifier->link);
}

void bdev_resize(struct bdev *bdev, uint64_t block_count)
{
	if (block_count == bdev->block_count)
		return;
	log_notice("bdev '%s' resized from %" PRIu64 " to %" PRIu64 " blocks", bdev->name, bdev->block_count,
		   block_count);
	bdev->block_count = block_count;
	list_for_each(struct bdev_notifier, notifier, &registry.notifiers, link) {
		if (notifier->resized)
			notifier->resized(bdev);
	}
	if (bdev->claim && !bdev->core->deleted)
		bdev->claim->event(bdev->claim, BDEV_EVENT_RESIZED);
}

static void reconfigure_on_reactor(struct reactor_iter *iter, struct reactor *reactor)
{
	struct bdev_channel *channel =
		container_of(iter, struct bdev_core, iter)->reactors[reactor->index].channel;

	if (channel)
		bdev_channel_reconfigure(channel);
	for_each_reactor_continue(iter);
}

/* On its own reactor, which may still have been inside the last `done` when the claim was released. */
static void free_on_reactor(struct reactor_iter *iter, struct reactor *reactor)
{
	struct bdev_core *core = container_of(iter, struct bdev_core, iter);
	struct bdev_channel *channel = atomic_exchange(&core->reactors[reactor->index].channel, NULL);

	if (channel) {
		task_cancel(&channel->completion_task);
		bdev_channel_free(channel);
	}
	for_each_reactor_continue(iter);
}

static void destroy_on_worker(struct work *work)
{
	const struct bdev *bdev = container_of(work, struct bdev_core, destroy)->bdev;

	bdev->module->ops.destroy(bdev->user);
}

static void finish_deletion(struct work *work)
{
	struct bdev_core *core = container_of(work, struct bdev_core, destroy);

	log_info("bdev '%s' deleted", core->bdev->name);
	list_remove(&core->link);
	if (core->done)
		core->done(core->context, NULL);
	free(core->bdev);
	free(core->histogram);
	free(core->overlaps);
	free(core->regions);
	free(core);
	bdev_work_end();
}

static void stop_and_destroy(struct message *message)
{
	struct work *destroy = container_of(message, struct work, message);
	struct bdev *bdev = container_of(destroy, struct bdev_core, destroy)->bdev;
	const struct heddle_bdev_ops *ops = &bdev->module->ops;

	bdev_release_bases(bdev);
	if (ops->stop)
		ops->stop(bdev->user);
	if (ops->destroy)
		work_submit(runtime_control(), destroy, destroy_on_worker, finish_deletion);
	else
		finish_deletion(destroy);
}

void bdev_closed(struct bdev *bdev)
{
	assert(on_control_thread() && bdev->core->is_closing);
	bdev->core->is_closing = false;
	reactor_send(runtime_control(), &bdev->core->destroy.message, stop_and_destroy);
}

static void channels_freed(struct reactor_iter *iter)
{
	struct bdev *bdev = container_of(iter, struct bdev_core, iter)->bdev;

	bdev->core->is_closing = true;
	if (bdev->module->ops.close)
		bdev->module->ops.close(bdev->user);
	else
		bdev_closed(bdev);
}

static void channels_reconfigured(struct reactor_iter *iter);

/* A bdev has one iterator, which serves each reconfiguration and finally the deletion. */
static void start_next_iteration(struct bdev_core *core)
{
	if (core->is_iterating)
		return;
	if (core->needs_reconfigure) {
		core->is_iterating = true;
		core->needs_reconfigure = false;
		for_each_reactor(&core->iter, reconfigure_on_reactor, runtime_control(),
				 channels_reconfigured);
	} else if (!bdev_takes_io(core->bdev)) {
		core->is_iterating = true;
		for_each_reactor(&core->iter, free_on_reactor, runtime_control(), channels_freed);
	}
}

static void channels_reconfigured(struct reactor_iter *iter)
{
	struct bdev_core *core = container_of(iter, struct bdev_core, iter);

	core->is_iterating = false;
	start_next_iteration(core);
}

void bdev_reconfigure(struct bdev *bdev)
{
	bdev->core->needs_reconfigure = true;
	start_next_iteration(bdev->core);
}

static void expedite(struct bdev *bdev)
{
	bdev->core->expedited = true;
	bdev_lift_limits(bdev);
	bdev_reconfigure(bdev);
}

bool bdev_takes_io(const struct bdev *bdev)
{
	return !bdev->core->deleted || bdev->claim || bdev->core->references > 0;
}

void bdev_get(struct bdev *bdev)
{
	assert(on_control_thread() && bdev_takes_io(bdev));
	bdev->core->references++;
}

void bdev_put(struct bdev *bdev)
{
	assert(on_control_thread() && bdev->core->references > 0);
	bdev->core->references--;
	start_next_iteration(bdev->core);
}

int bdev_check_unclaimed(const struct bdev *bdev, struct error *error)
{
	if (bdev->core->deleted)
		return error_set(error, -ENODEV, "bdev '%s' is being deleted", bdev->name);
	if (bdev->claim)
		return error_set(error, -EBUSY, "bdev '%s' is in use by %s; remove it from there first",
				 bdev->name, bdev->claim->owner);
	return 0;
}

int bdev_claim(struct bdev *bdev, struct bdev_claim *claim, struct error *error)
{
	assert(on_control_thread());
	if (bdev_check_unclaimed(bdev, error) < 0)
		return error->code;
	bdev->claim = claim;
	claim->bdev = bdev;
	return 0;
}

void bdev_release(struct bdev_claim *claim)
{
	struct bdev *bdev = claim->bdev;

	assert(on_control_thread() && bdev->claim == claim);
	claim->bdev = NULL;
	bdev->claim = NULL;
	bdev->is_blank = false;
	start_next_iteration(bdev->core);
}

bool bdev_is_deleted(const struct bdev *bdev)
{
	return bdev->core->deleted;
}

void bdev_delete(struct bdev *bdev, done_fn *done, void *context)
{
	struct bdev_core *core = bdev->core;

	assert(on_control_thread() && !core->deleted);
	hash_remove(&registry.by_name, &core->by_name);
	hash_remove(&registry.by_uuid, &core->by_uuid);
	drop_alias(bdev);
	list_remove(&core->link);
	list_append(&registry.closing, &core->link);
	core->deleted = true;
	core->done = done;
	core->context = context;
	list_for_each(struct bdev_notifier, notifier, &registry.notifiers, link) {
		if (notifier->removed)
			notifier->removed(bdev);
	}
	bdev_work_begin();
	expedite(bdev);
	if (bdev->claim)
		bdev->claim->event(bdev->claim, BDEV_EVENT_REMOVED);
}

static void finish_deleting_all(struct task *task)
{
	done_fn *done = registry.all_deleted;

	if (!done || registry.work_in_progress > 0)
		return;
	registry.all_deleted = NULL;
	registry.expedited = false;
	done(registry.context, NULL);
}

void bdev_work_begin(void)
{
	registry.work_in_progress++;
}

void bdev_work_end(void)
{
	assert(registry.work_in_progress > 0);
	if (--registry.work_in_progress == 0 && registry.all_deleted) {
		registry.finish.run = finish_deleting_all;
		reactor_defer(runtime_control(), &registry.finish);
	}
}

bool bdev_is_shutting_down(void)
{
	return registry.expedited;
}

void bdev_expedite_all(void)
{
	registry.expedited = true;
	for (struct bdev *bdev = bdev_first(); bdev; bdev = bdev_next(bdev))
		expedite(bdev);
}

void bdev_delete_all(done_fn *done, void *context)
{
	registry.expedited = true;
	registry.all_deleted = done;
	registry.context = context;
	bdev_work_begin();
	while (!list_is_empty(&registry.all))
		bdev_delete(bdev_at(registry.all.previous), NULL, NULL);
	qos_groups_undefine_all();
	bdev_work_end();
}
