/*
 * The steps: the plan, deleting bdevs, quiescing, the commit, the catalog and the bdevs, and unquiescing.
 * While no operation waits, the store absorbs layers in the background.
 */
#include "module/lvol/operation.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "bdev/module.h"
#include "control/unsaved.h"
#include "module/lvol/absorb.h"
#include "module/lvol/external.h"
#include "module/lvol/plan.h"
#include "module/lvol/volume.h"
#include "util/log.h"

#define BACKGROUND_RETRY (1 * SECOND)

struct lvol_background {
	struct lvol_operation operation;
	struct lvol_absorb absorb;
	struct lvol_node *node;
	struct lvol_node *until;
};

static void complete(struct lvol_operation *operation)
{
	if (operation->external)
		lvol_external_put(operation->external);
	operation->done(operation, operation->error.code ? &operation->error : NULL);
}

static void free_plan(struct lvol_operation *operation)
{
	for (size_t i = 0; i < operation->commit.count; i++) {
		struct lvol_node *node = operation->nodes[i];

		node->change = 0;
		if (!list_is_linked(&node->link))
			lvol_node_free(node);
	}
	free(operation->commit.changes);
	free(operation->nodes);
	free(operation->pauses);
	operation->commit.count = operation->pause_count = 0;
}

static void end_turn(struct lvol_operation *operation)
{
	struct lvol_store *store = operation->store;

	free_plan(operation);
	store->current = NULL;
	lvol_store_kick(store);
}

static void finish(struct lvol_operation *operation)
{
	end_turn(operation);
	if (operation->plans_again && !operation->error.code)
		list_prepend(&operation->store->queue, &operation->link);
	else
		complete(operation);
}

/* The commit */

static void unpaused(struct bdev_lock *lock)
{
	struct lvol_pause *pause = container_of(lock, struct lvol_pause, lock);

	bdev_put(pause->bdev);
	if (--pause->operation->waiting == 0)
		finish(pause->operation);
}

static void update_catalog(struct lvol_operation *operation)
{
	struct lvol_catalog *catalog = &operation->store->catalog;
	const struct lvol_commit *commit = &operation->commit;
	struct lvol_node **nodes = operation->nodes;

	for (size_t i = 0; i < commit->count; i++) {
		lvol_catalog_unlink(nodes[i]);
		if (list_is_linked(&nodes[i]->link))
			lvol_catalog_remove(catalog, nodes[i]);
		nodes[i]->description = commit->changes[i].description;
		if (!commit->changes[i].is_deletion)
			lvol_catalog_add(catalog, nodes[i]);
	}
	for (size_t i = 0; i < commit->count; i++) {
		if (!commit->changes[i].is_deletion)
			lvol_catalog_link(catalog, nodes[i]);
	}
}

static void update_volumes(struct lvol_operation *operation)
{
	struct error error;

	/* The I/O that was held goes on even if its bdev has been deleted meanwhile. */
	for (size_t i = 0; i < operation->pause_count; i++) {
		struct bdev *bdev = operation->pauses[i].bdev;

		lvol_volume_of(bdev)->layer = lvol_volume_node(bdev)->layer;
	}
	for (size_t i = 0; i < operation->commit.count; i++) {
		if (!operation->commit.changes[i].is_deletion &&
		    lvol_volume_update(operation->store, operation->nodes[i], &error) < 0 &&
		    !operation->error.code) {
			operation->error = error;
			error_prefix(&operation->error, "the store has changed, but a volume has no bdev");
		}
	}
}

static void explain_failure(struct lvol_operation *operation, const struct lvol_command *command)
{
	const struct lvol_store *store = operation->store;
	uint64_t lacking = operation->commit.lacking_clusters;
	struct error *error = &operation->error;

	if (command->result == -ENOSPC && lacking)
		error_format(error, -ENOSPC,
			     "No space left on device: volume store '%s' lacks %" PRIu64
			     " MiB; delete a volume, grow the store, or make the volume thin",
			     store->name, DIV_ROUND_UP(lacking * store->cluster_size, MIB));
	else if (command->result == -ENOSPC)
		error_format(error, -ENOSPC,
			     "No space left on device: the metadata of volume store '%s' is full; delete a "
			     "volume, "
			     "or grow the store",
			     store->name);
	else
		error_format_errno(
			error, command->result, "volume store '%s' cannot save the change to bdev '%s'%s",
			store->name, store->base->name,
			command->has_applied ? "; it is in effect, and is saved once the bdev works" : "");
}

static void committed(struct lvol_command *command)
{
	struct lvol_operation *operation = container_of(command, struct lvol_operation, commit.command);

	if (command->result < 0)
		explain_failure(operation, command);
	if (command->has_applied) {
		operation->has_committed = true;
		update_catalog(operation);
		update_volumes(operation);
	}
	operation->store->needs_refresh |= operation->to_delete && !command->has_applied;
	operation->waiting = operation->pause_count;
	for (size_t i = 0; i < operation->pause_count; i++)
		bdev_unlock(&operation->pauses[i].lock, unpaused);
	if (operation->pause_count == 0)
		finish(operation);
}

static void commit(struct lvol_operation *operation)
{
	operation->commit.command.done = committed;
	lvol_commit(operation->store->engine, &operation->commit);
}

static void paused(struct bdev_lock *lock)
{
	struct lvol_operation *operation = container_of(lock, struct lvol_pause, lock)->operation;

	if (--operation->waiting == 0)
		commit(operation);
}

static void pause_volumes(struct lvol_operation *operation)
{
	operation->waiting = operation->pause_count;
	for (size_t i = 0; i < operation->pause_count; i++) {
		struct lvol_pause *pause = &operation->pauses[i];

		pause->operation = operation;
		bdev_get(pause->bdev);
		bdev_quiesce(pause->bdev, &pause->lock, runtime_control(), paused);
	}
	if (operation->pause_count == 0)
		commit(operation);
}

/* Deletions */

static void store_closed(void *context, const struct error *error)
{
	struct lvol_operation *operation = context;

	if (error)
		operation->error = *error;
	complete(operation);
}

static void delete_bdev(struct lvol_operation *operation, done_fn *done)
{
	char name[UUID_TEXT_SIZE];
	struct error error;

	uuid_to_text(&operation->to_delete->description.uuid, name);
	if (unsaved_bdev_delete(name, lvol_node_volume(operation->store, operation->to_delete) != NULL, done,
				operation, &error) < 0)
		done(operation, &error);
}

static bool has_failed(struct lvol_operation *operation, const struct error *error)
{
	/* A closing store has deleted the bdev itself, which may still have I/O. */
	if (!error && !operation->store->is_closing && operation->store->dying_volumes == 0)
		return false;
	if (error)
		operation->error = *error;
	else
		error_format(&operation->error, -ENODEV, "volume store '%s' is being closed",
			     operation->store->name);
	operation->store->needs_refresh = true;
	finish(operation);
	return true;
}

static void bdev_deleted(void *context, const struct error *error)
{
	if (!has_failed(context, error))
		commit(context);
}

static void delete_next_bdev(void *context, const struct error *error)
{
	struct lvol_operation *operation = context;
	struct lvol_store *store = operation->store;
	struct lvol_node *node = operation->to_delete;

	if (has_failed(operation, error))
		return;
	do
		node = node ? list_next(&store->catalog.nodes, node, struct lvol_node, link)
			    : list_first(&store->catalog.nodes, struct lvol_node, link);
	while (node && !lvol_node_is_volume(node));
	operation->to_delete = node;
	if (node) {
		delete_bdev(operation, delete_next_bdev);
		return;
	}
	end_turn(operation);
	store->erases = true;
	store->closed = store_closed;
	store->closed_context = operation;
	lvol_store_close(store);
}

/* Settings */

static void configured(struct lvol_command *command)
{
	struct lvol_operation *operation = container_of(command, struct lvol_operation, settings.command);
	struct lvol_store *store = operation->store;

	if (command->result < 0)
		explain_failure(operation, command);
	if (command->has_applied) {
		lvol_store_set_name(store, operation->settings.name);
		store->warning_percent = operation->settings.warning_percent;
		store->data_clusters = operation->settings.data_clusters;
		lvol_volumes_refresh(store);
	}
	store->next_name[0] = '\0';
	finish(operation);
}

/* Taking turns */

static int make_plan(struct lvol_operation *operation)
{
	const struct lvol_store *store = operation->store;
	size_t named = MAX(operation->count, 1);
	size_t capacity = store->catalog.by_id.count + 2 * named;

	operation->commit.changes = malloc(capacity * sizeof(*operation->commit.changes));
	operation->nodes = malloc(capacity * sizeof(struct lvol_node *));
	operation->pauses = calloc(named, sizeof(*operation->pauses));
	operation->plans_again = false;
	if (!operation->commit.changes || !operation->nodes || !operation->pauses)
		return error_set_errno(&operation->error, -ENOMEM, "volume store '%s'", store->name);
	if (!store->has_started)
		return error_set(&operation->error, -EROFS, "volume store '%s' is on a read-only bdev",
				 store->name);

	int result = operation->plan(operation);

	if (result == -EAGAIN && bdev_is_shutting_down())
		return error_set(&operation->error, -ESHUTDOWN, "the target is stopping");
	operation->error.code = result == -EAGAIN ? 0 : result;
	return result;
}

static void start(struct lvol_operation *operation)
{
	struct lvol_store *store = operation->store;
	int result = make_plan(operation);

	store->current = operation;
	if (result == -EAGAIN) {
		end_turn(operation);
		list_append(&store->parked, &operation->link);
	} else if (result == 0 && operation->deletes_store) {
		delete_next_bdev(operation, NULL);
	} else if (result == 0 && operation->configures) {
		operation->settings.command.done = configured;
		lvol_engine_configure(store->engine, &operation->settings);
	} else if (result < 0 || operation->commit.count == 0) {
		finish(operation);
	} else if (operation->to_delete) {
		delete_bdev(operation, bdev_deleted);
	} else {
		pause_volumes(operation);
	}
}

void lvol_operation_submit(struct lvol_store *store, struct lvol_operation *operation)
{
	operation->store = store;
	list_append(&store->queue, &operation->link);
	lvol_store_kick(store);
}

void lvol_operation_cancel(struct lvol_operation *operation)
{
	if (!list_is_linked(&operation->link))
		return;
	list_remove(&operation->link);
	error_format(&operation->error, -ESHUTDOWN, "the target is stopping");
	complete(operation);
}

static void fail_all(struct list *operations, const struct error *error)
{
	for (struct lvol_operation *operation;
	     (operation = list_pop(operations, struct lvol_operation, link));) {
		operation->error = *error;
		if (operation->has_committed)
			error_prefix(&operation->error,
				     "the change is made, but the volume needs its old parent until a "
				     "copy is done");
		complete(operation);
	}
}

void lvol_operations_unpark(struct lvol_store *store)
{
	list_append_all(&store->queue, &store->parked);
}

void lvol_operations_preempt(struct lvol_store *store)
{
	struct error error;

	if (store->background && (store->is_closing || store->needs_refresh || !list_is_empty(&store->queue)))
		store->background->absorb.should_stop = true;
	if (!store->is_closing)
		return;
	error_format(&error, -ENODEV, "volume store '%s' is being closed", store->name);
	lvol_operations_unpark(store);
	fail_all(&store->queue, &error);
}

/* The background */

static void retry_background(struct timer *timer)
{
	lvol_store_kick(container_of(timer, struct lvol_store, background_retry));
}

static void background_done(struct lvol_operation *operation, const struct error *error)
{
	struct lvol_store *store = operation->store;

	store->background = NULL;
	if (!error) {
		lvol_operations_unpark(store);
	} else if (error->code != -EINTR) {
		log_limited(LOG_LEVEL_WARNING, "%s; it is tried again", error->message);
		reactor_start_timer(runtime_control(), &store->background_retry, BACKGROUND_RETRY,
				    retry_background);
		fail_all(&store->parked, error);
	}
	free(container_of(operation, struct lvol_background, operation));
}

static int plan_relink(struct lvol_operation *operation)
{
	const struct lvol_background *background = container_of(operation, struct lvol_background, operation);

	lvol_plan_relink(operation, background->node, background->until);
	return 0;
}

static void absorbed(struct lvol_command *command)
{
	struct lvol_background *background = container_of(command, struct lvol_background, absorb.command);
	struct lvol_operation *operation = &background->operation;
	struct lvol_store *store = operation->store;
	struct lvol_node *node = background->node;

	if (command->result == 0) {
		start(operation);
		return;
	}
	error_format_errno(&operation->error, command->result, "cannot copy into volume '%s/%s'", store->name,
			   node->description.name);
	if (command->result != -EINTR) {
		list_remove(&node->unsettled_link);
		list_append(&store->catalog.unsettled, &node->unsettled_link);
	}
	finish(operation);
}

/* A layer's origin must stay its ancestor, so the layer goes before those that it skips. */
static bool is_on_the_way(const struct lvol_catalog *catalog, const struct lvol_node *node)
{
	list_for_each(struct lvol_node, other, &catalog->unsettled, unsettled_link) {
		if (other->origin && other->origin != node->origin && lvol_node_skips(other, node))
			return true;
	}
	return false;
}

static bool can_absorb(const struct lvol_catalog *catalog, struct lvol_node *node)
{
	struct error unused;

	if (!lvol_node_is_copying(node) || lvol_node_check_usable(node, &unused) < 0)
		return false;
	return lvol_node_can_merge(node) ||
	       (!(lvol_node_has(node, LVOL_HIDDEN) && node->children == 1) && !is_on_the_way(catalog, node));
}

static void start_background(struct lvol_store *store, struct lvol_node *node)
{
	struct lvol_background *background = calloc(1, sizeof(*background));

	if (!background) {
		reactor_start_timer(runtime_control(), &store->background_retry, BACKGROUND_RETRY,
				    retry_background);
		return;
	}
	background->node = node;
	background->until = lvol_node_can_merge(node) ? node->parent->parent : node->origin;
	background->operation.plan = plan_relink;
	background->operation.done = background_done;
	background->operation.store = store;
	background->absorb.command.done = absorbed;
	background->absorb.layer = node->layer;
	background->absorb.until = background->until ? background->until->layer : NULL;
	background->absorb.may_take = lvol_node_can_merge(node);
	store->background = background;
	store->current = &background->operation;
	lvol_absorb(store->engine, &background->absorb);
}

void lvol_operations_run(struct lvol_store *store)
{
	struct lvol_operation *operation = list_pop(&store->queue, struct lvol_operation, link);

	if (operation) {
		start(operation);
		return;
	}
	if (!store->has_started || timer_is_running(&store->background_retry) || bdev_is_shutting_down())
		return;
	list_for_each(struct lvol_node, node, &store->catalog.unsettled, unsettled_link) {
		if (can_absorb(&store->catalog, node)) {
			start_background(store, node);
			return;
		}
	}
}
