/* The module, and the methods for volumes. Each finds its store, and leaves the rest to a plan. */
#include <stdlib.h>

#include "control/module.h"
#include "module/lvol/copy.h"
#include "module/lvol/describe.h"
#include "module/lvol/load.h"
#include "module/lvol/metrics.h"
#include "module/lvol/plan.h"
#include "module/lvol/rpc_call.h"
#include "module/lvol/rpc_copy.h"
#include "module/lvol/rpc_store.h"

/* All volumes of one call must be in the same store. */
static int find_volume(struct call *call, const char *name, struct lvol_rpc *rpc, struct uuid *uuid)
{
	struct lvol_store *store;
	struct lvol_node *node;

	if (lvol_find(name, &store, &node, &call->error) < 0)
		return call->error.code;
	if (rpc->store && store != rpc->store)
		return error_set(&call->error, -EINVAL, "volume '%s' is not in store '%s'", name,
				 rpc->store->name);
	rpc->store = store;
	*uuid = node->description.uuid;
	return 0;
}

static int submit_for(struct call *call, const char *volume, struct lvol_rpc rpc)
{
	rpc.code = rpc.code ?: RPC_INVALID_PARAMS;
	return find_volume(call, volume, &rpc, &rpc.operation.volume) ?: lvol_rpc_submit(call, &rpc);
}

static void return_uuid(struct lvol_rpc *rpc)
{
	const struct lvol_operation *operation = &rpc->operation;

	call_return(rpc->call, lvol_uuid_json(operation->volumes ?: &operation->result));
	call_done(rpc->call, NULL);
}

static int read_size(struct call *call, uint64_t *size)
{
	bool has_bytes = json_object_get(call->params, "size");

	*size = (uint64_t)call_number(call, "size") + (uint64_t)call_number(call, "size_in_mib") * MIB;
	if (has_bytes != (json_object_get(call->params, "size_in_mib") != NULL))
		return 0;
	return error_set(&call->error, -EINVAL, "give either size_in_mib, or size in bytes");
}

static int create(struct call *call)
{
	struct lvol_rpc rpc = { .operation = { .plan = lvol_plan_create,
					       .name = call_string(call, "lvol_name"),
					       .flag = call_boolean(call, "thin_provision") },
				.succeeded = return_uuid,
				.code = RPC_INVALID_PARAMS,
				.creates = true };

	if (lvol_rpc_find_store(call, call_string(call, "uuid"), call_string(call, "lvs_name"), &rpc.store) <
		    0 ||
	    read_size(call, &rpc.operation.size) < 0)
		return call->error.code;
	rpc.operation.number =
		(uint8_t)lvol_rpc_clear_method(call_string(call, "clear_method"), rpc.store->clear_method);
	return lvol_rpc_submit(call, &rpc);
}

static int resize(struct call *call)
{
	struct lvol_rpc rpc = { .operation.plan = lvol_plan_resize };

	return read_size(call, &rpc.operation.size) ?: submit_for(call, call_string(call, "name"), rpc);
}

static void return_uuids(struct lvol_rpc *rpc)
{
	call_mark_active(rpc->call);
	call_return(rpc->call, json_array());
	for (size_t i = 0; i < rpc->operation.count; i++)
		json_array_append_new(rpc->call->result, lvol_uuid_json(&rpc->operation.volumes[i]));
	call_done(rpc->call, NULL);
}

/* The two are strings, or arrays of as many strings. */
static int take_snapshots(struct call *call, const json_t *volumes, const json_t *snapshots)
{
	bool is_group = json_is_array(volumes);
	size_t count = is_group ? json_array_size(volumes) : 1;
	struct uuid *uuids = calloc(count, sizeof(*uuids));
	const char **names = calloc(count, sizeof(*names));
	struct lvol_rpc rpc = {
		.operation = { .plan = lvol_plan_snapshot, .count = count, .volumes = uuids, .names = names },
		.succeeded = is_group ? return_uuids : return_uuid,
		.code = is_group ? 0 : RPC_INVALID_PARAMS,
	};
	int result = uuids && names ? 0 : error_set_errno(&call->error, -ENOMEM, "%s", call->method->name);

	for (size_t i = 0; result == 0 && i < count; i++) {
		names[i] = json_string_value(is_group ? json_array_get(snapshots, i) : snapshots);
		result = find_volume(call, json_string_value(is_group ? json_array_get(volumes, i) : volumes),
				     &rpc, &uuids[i]);
	}
	if (result == 0)
		return lvol_rpc_submit(call, &rpc);
	free(uuids);
	free(names);
	return result;
}

static int snapshot(struct call *call)
{
	return take_snapshots(call, json_object_get(call->params, "lvol_name"),
			      json_object_get(call->params, "snapshot_name"));
}

static int snapshot_group(struct call *call)
{
	const json_t *volumes = json_object_get(call->params, "lvol_names");
	const json_t *snapshots = json_object_get(call->params, "snapshot_names");
	size_t count = json_array_size(volumes);

	if (count == 0 || count > LVOL_MAX_GROUP || json_array_size(snapshots) != count)
		return error_set(&call->error, -EINVAL,
				 "give 1 to %d volumes, and as many names for their snapshots",
				 LVOL_MAX_GROUP);
	return take_snapshots(call, volumes, snapshots);
}

static int clone_volume(struct call *call)
{
	struct lvol_rpc rpc = { .operation = { .plan = lvol_plan_clone,
					       .name = call_string(call, "clone_name") },
				.succeeded = return_uuid };

	return submit_for(call, call_string(call, "snapshot_name"), rpc);
}

static int find_outside_parent(struct call *call, const char *name, struct uuid *uuid)
{
	struct bdev *bdev;

	if (bdev_lookup(name, &bdev, &call->error) < 0)
		return call->error.code;
	*uuid = bdev->uuid;
	return 0;
}

static int refuse_as(struct call *call, const char *spdk_message)
{
	call->rpc_error_code = RPC_INVALID_PARAMS;
	call->spdk_message = spdk_message;
	return call->error.code;
}

static int clone_bdev(struct call *call)
{
	struct lvol_rpc rpc = { .operation = { .plan = lvol_plan_clone_bdev,
					       .name = call_string(call, "clone_name") },
				.succeeded = return_uuid,
				.code = RPC_INVALID_PARAMS };

	if (lvol_rpc_find_store(call, NULL, call_string(call, "lvs_name"), &rpc.store) < 0)
		return refuse_as(call, "lvs does not exist");
	if (find_outside_parent(call, call_string(call, "bdev"), &rpc.operation.other) < 0)
		return refuse_as(call, "bdev does not exist");
	return lvol_rpc_submit(call, &rpc);
}

static int rename_volume(struct call *call)
{
	struct lvol_rpc rpc = { .operation = { .plan = lvol_plan_rename,
					       .name = call_string(call, "new_name") } };

	return submit_for(call, call_string(call, "old_name"), rpc);
}

static int set_read_only(struct call *call)
{
	return submit_for(call, call_string(call, "name"),
			  (struct lvol_rpc){ .operation.plan = lvol_plan_set_read_only });
}

static int inflate(struct call *call)
{
	return submit_for(call, call_string(call, "name"),
			  (struct lvol_rpc){ .operation.plan = lvol_plan_inflate });
}

static int decouple_parent(struct call *call)
{
	return submit_for(call, call_string(call, "name"),
			  (struct lvol_rpc){ .operation.plan = lvol_plan_decouple });
}

static int set_parent(struct call *call)
{
	struct lvol_rpc rpc = { .operation.plan = lvol_plan_set_parent };

	return find_volume(call, call_string(call, "parent_name"), &rpc, &rpc.operation.other)
		       ?: submit_for(call, call_string(call, "lvol_name"), rpc);
}

static int set_parent_bdev(struct call *call)
{
	struct lvol_rpc rpc = { .operation.plan = lvol_plan_set_parent_bdev };

	return find_outside_parent(call, call_string(call, "parent_name"), &rpc.operation.other)
		       ?: submit_for(call, call_string(call, "lvol_name"), rpc);
}

static int revert(struct call *call)
{
	struct lvol_rpc rpc = { .operation = { .plan = lvol_plan_revert,
					       .flag = call_boolean(call, "force") } };

	if (find_volume(call, call_string(call, "lvol_name"), &rpc, &rpc.operation.volume) < 0 ||
	    find_volume(call, call_string(call, "snapshot_name"), &rpc, &rpc.operation.other) < 0)
		return call->error.code;
	return lvol_rpc_submit(call, &rpc);
}

static int delete_volume(struct call *call)
{
	struct lvol_rpc rpc = { .operation = { .plan = lvol_plan_delete,
					       .flag = call_boolean(call, "force") },
				.code = RPC_INTERNAL_ERROR,
				.deletes = true };

	return submit_for(call, call_string(call, "name"), rpc);
}

static int get_volumes(struct call *call)
{
	struct lvol_store *store = NULL;

	if (json_object_size(call->params) > 0 &&
	    lvol_rpc_find_store(call, call_string(call, "lvs_uuid"), call_string(call, "lvs_name"), &store) <
		    0)
		return call->error.code;
	call_return(call, lvol_describe_volumes(store));
	return call->result ? 0 : error_set_errno(&call->error, -ENOMEM, "cannot list the volumes");
}

static const struct handler handlers[] = {
	{ "bdev_lvol_create", .run = create },
	{ "bdev_lvol_resize", .run = resize },
	{ "bdev_lvol_snapshot", .run = snapshot },
	{ "bdev_lvol_clone", .run = clone_volume },
	{ "bdev_lvol_clone_bdev", .run = clone_bdev },
	{ "bdev_lvol_rename", .run = rename_volume },
	{ "bdev_lvol_set_read_only", .run = set_read_only },
	{ "bdev_lvol_inflate", .run = inflate },
	{ "bdev_lvol_decouple_parent", .run = decouple_parent },
	{ "bdev_lvol_set_parent", .run = set_parent },
	{ "bdev_lvol_set_parent_bdev", .run = set_parent_bdev },
	{ "bdev_lvol_delete", .run = delete_volume },
	{ "bdev_lvol_get_lvols", .run = get_volumes },
	{ "heddle_lvol_snapshot_group", .run = snapshot_group },
	{ "heddle_lvol_revert", .run = revert },
	{ 0 },
};

struct module module_lvol = {
	.handlers = handlers,
	.more_handlers = (const struct handler *const[]){ lvol_store_handlers, lvol_copy_handlers, NULL },
	.examiner.examine = lvol_examine,
	.print_metrics = lvol_print_metrics,
	.shut_down = lvol_copies_forget,
};
