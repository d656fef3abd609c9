/* Both sides of a comparison are read-only, so its answer holds however long it takes to use. */
#include "module/lvol/rpc_copy.h"

#include <stdlib.h>

#include "control/call.h"
#include "control/result.h"
#include "module/lvol/copy.h"
#include "module/lvol/ranges.h"

struct listing {
	struct lvol_range_search search;
	struct call *call;
	struct lvol_volume *volumes[2];
	struct lvol_range ranges[];
};

/* `name` may be NULL, and then the volume is too. */
static int find_read_only(struct call *call, const char *name, struct lvol_volume **volume)
{
	struct lvol_store *store;
	struct lvol_node *node;

	*volume = NULL;
	if (!name)
		return 0;
	if (lvol_find(name, &store, &node, &call->error) < 0 ||
	    lvol_node_check_usable(node, &call->error) < 0)
		return call->error.code;
	if (!lvol_node_has(node, LVOL_READ_ONLY))
		return error_set(&call->error, -EPERM,
				 "volume '%s' is writable; take a snapshot of it, and name that", name);
	*volume = lvol_node_volume(store, node);
	return *volume ? 0 : error_set(&call->error, -ENODEV, "volume '%s' has no bdev", name);
}

static int find_pair(struct call *call, const char *name, const char *base_name, struct lvol_volume **volume,
		     struct lvol_volume **base)
{
	if (find_read_only(call, name, volume) < 0 || find_read_only(call, base_name, base) < 0)
		return call->error.code;
	assert(*volume);
	if (*base && (*base)->store != (*volume)->store)
		return error_set(&call->error, -EINVAL, "'%s' and '%s' are in different stores", name,
				 base_name);
	return 0;
}

static void refuse_as_spdk(struct call *call, int code)
{
	if (code != -ENODEV) {
		call->rpc_error_code = RPC_INVALID_PARAMS;
		call->spdk_message = strerror(-code);
	}
}

static void copy_started(void *context, uint32_t id, const struct error *error)
{
	struct call *call = context;

	if (error) {
		call_done(call, error);
		return;
	}
	call->is_carried_out = true;
	call_return(call, json_pack("{s:I}", "operation_id", (json_int_t)id));
	call_done(call, NULL);
}

static void shallow_copy_started(void *context, uint32_t id, const struct error *error)
{
	if (error)
		refuse_as_spdk(context, error->code);
	copy_started(context, id, error);
}

static int start_copy(struct call *call, const char *base_name, bool is_shallow)
{
	struct lvol_copy_options options = { .is_shallow = is_shallow,
					     .only_compares =
						     !is_shallow && call_boolean(call, "compare_only"),
					     .force = call_boolean(call, "force"),
					     .started = is_shallow ? shallow_copy_started : copy_started,
					     .context = call };
	int result = find_pair(call, call_string(call, "src_lvol_name"), base_name, &options.source,
			       &options.base);

	if (result == 0)
		result = bdev_lookup(call_string(call, "dst_bdev_name"), &options.destination, &call->error);
	if (result == 0)
		result = lvol_copy_start(&options, &call->error);
	if (result < 0 && is_shallow)
		refuse_as_spdk(call, result);
	return call_async(result);
}

static int start_shallow_copy(struct call *call)
{
	return start_copy(call, NULL, true);
}

static int start_copy_changes(struct call *call)
{
	return start_copy(call, call_string(call, "base_lvol_name"), false);
}

static int check_copy(struct call *call)
{
	uint32_t id = (uint32_t)call_number(call, "operation_id");
	struct lvol_copy_status status;

	if (!lvol_copy_check(id, &status))
		return error_set(&call->error, -ENODEV,
				 "there is no copy %u; a final state is reported only once", id);
	call_return(call, json_object());
	put_number(call->result, "copied_clusters", status.copied_clusters);
	put_number(call->result, "total_clusters", status.total_clusters);
	put_string(call->result, "state",
		   status.error.code  ? "error"
		   : status.has_ended ? "complete"
				      : "in progress");
	if (status.error.code)
		put_string(call->result, "error", status.error.message);
	return 0;
}

static void changes_found(struct lvol_command *command)
{
	struct listing *listing = container_of(command, struct listing, search.command);
	const struct bdev *bdev = &listing->volumes[0]->bdev;
	struct call *call = listing->call;

	call_mark_active(call);

	json_t *ranges = json_array();

	for (size_t i = 0; i < listing->search.count; i++)
		json_array_append_new(ranges, json_pack("{s:I, s:I, s:b}", "offset",
							(json_int_t)listing->ranges[i].offset, "length",
							(json_int_t)listing->ranges[i].length, "is_zero",
							listing->ranges[i].is_zero));
	call_return(call, json_pack("{s:o}", "ranges", ranges));
	if (listing->search.offset < bdev->block_count * bdev->block_size)
		put_number(call->result, "next_offset", listing->search.offset);
	for (size_t i = 0; i < 2 && listing->volumes[i]; i++)
		bdev_put(&listing->volumes[i]->bdev);
	free(listing);
	call_done(call, NULL);
}

static int get_changes(struct call *call)
{
	size_t capacity = (size_t)call_number(call, "max_ranges");
	uint64_t offset = (uint64_t)call_number(call, "offset");
	struct lvol_volume *volume;
	struct lvol_volume *base;

	if (find_pair(call, call_string(call, "name"), call_string(call, "base_name"), &volume, &base) < 0)
		return call->error.code;
	assert(volume);

	struct listing *listing = malloc(sizeof(*listing) + capacity * sizeof(listing->ranges[0]));

	if (!listing)
		return error_set_errno(&call->error, -ENOMEM, "cannot list the ranges");
	*listing = (struct listing){ .search = { .command.done = changes_found,
						 .layer = volume->layer,
						 .other = base ? base->layer : NULL,
						 .ranges = listing->ranges,
						 .capacity = capacity,
						 .offset = offset - offset % LVOL_SUBCLUSTER },
				     .call = call,
				     .volumes = { volume, base } };
	for (size_t i = 0; i < 2 && listing->volumes[i]; i++)
		bdev_get(&listing->volumes[i]->bdev);
	lvol_find_ranges(volume->engine, &listing->search);
	return CALL_ASYNC;
}

const struct handler lvol_copy_handlers[] = {
	{ "bdev_lvol_start_shallow_copy", .run = start_shallow_copy },
	{ "bdev_lvol_check_shallow_copy", .run = check_copy },
	{ "heddle_lvol_start_copy_changes", .run = start_copy_changes },
	{ "heddle_lvol_get_changes", .run = get_changes },
	{ 0 },
};
