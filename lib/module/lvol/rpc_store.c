/* A store is kept on its base alone, so none of these calls is saved. */
#include "module/lvol/rpc_store.h"

#include "bdev/module.h"
#include "control/owner.h"
#include "control/result.h"
#include "module/lvol/describe.h"
#include "module/lvol/load.h"
#include "module/lvol/plan.h"
#include "module/lvol/rpc_call.h"
#include "module/lvol/volume.h"

static int find_store(struct call *call, struct lvol_store **store)
{
	return lvol_rpc_find_store(call, call_string(call, "uuid"), call_string(call, "lvs_name"), store);
}

static void store_created(void *context, struct lvol_store *store, const struct error *error)
{
	struct call *call = context;

	call->is_carried_out = store != NULL;
	if (store)
		call_return(call, lvol_uuid_json(&store->uuid));
	call_done(call, error);
}

static void cancel_creation(struct call *call)
{
	lvol_store_cancel_creations();
}

static int create_store(struct call *call)
{
	struct lvol_store_options options = {
		.name = call_string(call, "lvs_name"),
		.cluster_size = (uint32_t)call_number(call, "cluster_sz"),
		.clear_method = lvol_rpc_clear_method(call_string(call, "clear_method"), LVOL_CLEAR_UNMAP),
		.force = call_boolean(call, "force"),
		.only_if_blank = call_boolean(call, "only_if_blank"),
	};
	const char *name = call_string(call, "bdev_name");
	struct bdev *base;

	if (bdev_lookup(name, &base, &call->error) < 0 || owner_check_bdev(base->name, &call->error) < 0)
		return call->error.code;
	if (lvol_store_create(base, &options, store_created, call, &call->error) == 0) {
		call->cancel = cancel_creation;
		return CALL_ASYNC;
	}
	if (call->error.code == -EBUSY)
		call->error.code = -EPERM;
	return call->error.code;
}

/* What a host writes into that volume from now on is the host's. */
static void store_deleted(struct lvol_rpc *rpc)
{
	struct lvol_rpc next = { .operation = { .plan = lvol_plan_set_examined,
						.volume = rpc->operation.volume } };
	char name[UUID_TEXT_SIZE];

	uuid_to_text(&next.operation.volume, name);

	const struct lvol_volume *base = lvol_volume_of(bdev_find(name));

	next.store = base ? base->store : NULL;
	if (!base || base->bdev.claim || bdev_is_shutting_down())
		call_done(rpc->call, NULL);
	else if (lvol_rpc_submit(rpc->call, &next) < 0)
		call_done(rpc->call, &rpc->call->error);
}

static int delete_store(struct call *call)
{
	struct lvol_rpc rpc = { .operation.plan = lvol_plan_delete_store,
				.succeeded = store_deleted,
				.deletes = true,
				.code = RPC_INVALID_PARAMS };

	if (find_store(call, &rpc.store) < 0)
		return call->error.code;
	rpc.operation.volume = rpc.store->base->uuid;
	return lvol_rpc_submit(call, &rpc);
}

static int rename_store(struct call *call)
{
	const char *name = call_string(call, "old_name");
	struct lvol_rpc rpc = { .operation = { .plan = lvol_plan_rename_store,
					       .name = call_string(call, "new_name") },
				.store = lvol_store_find_name(name),
				.code = RPC_INVALID_PARAMS };

	if (rpc.store)
		return lvol_rpc_submit(call, &rpc);
	call->rpc_error_code = -ENOENT;
	return error_set(&call->error, -ENOENT, "Lvol store %s not found", name);
}

static int grow_store(struct call *call)
{
	struct lvol_rpc rpc = { .operation.plan = lvol_plan_grow_store, .code = RPC_INVALID_PARAMS };

	return find_store(call, &rpc.store) ?: lvol_rpc_submit(call, &rpc);
}

static int set_warning_level(struct call *call)
{
	struct lvol_rpc rpc = { .operation = { .plan = lvol_plan_set_warning,
					       .number = (uint8_t)call_number(call, "percent") } };

	return find_store(call, &rpc.store) ?: lvol_rpc_submit(call, &rpc);
}

static int get_stores(struct call *call)
{
	struct lvol_store *store;

	if (json_object_size(call->params) == 0)
		return call_return(call, lvol_describe_stores());
	return find_store(call, &store) ?: call_return(call, json_pack("[o]", lvol_describe_store(store)));
}

static int get_unloaded(struct call *call)
{
	call_return(call, json_array());
	lvol_unloaded_for_each(entry) json_array_append_new(
		call->result, json_pack("{s:s, s:s}", "base_bdev", entry->base->name, "cause", entry->cause));
	return 0;
}

const struct handler lvol_store_handlers[] = {
	{ "bdev_lvol_create_lvstore", .run = create_store },
	{ "bdev_lvol_delete_lvstore", .run = delete_store },
	{ "bdev_lvol_rename_lvstore", .run = rename_store },
	{ "bdev_lvol_grow_lvstore", .run = grow_store },
	{ "bdev_lvol_get_lvstores", .run = get_stores },
	{ "heddle_lvol_set_warning_level", .run = set_warning_level },
	{ "heddle_lvol_get_unloaded", .run = get_unloaded },
	{ 0 },
};
