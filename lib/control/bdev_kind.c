/* Naming, checking and deleting the object of a bdev. */
#include "control/bdev_kind.h"

#include <stdlib.h>
#include <string.h>

#include "control/methods/params.h"
#include "control/object.h"
#include "util/log.h"

int bdev_kind_make_key(struct call *call)
{
	bool is_new = call->handler->effect == EFFECT_CREATE;

	return call_set_key(call, BDEV_KEY "%s",
			    is_new ? param_string(call->params, "name")
				   : param_resolve_bdev(call->params, "name"));
}

static const char *name_in_key(const struct call *call)
{
	return call->key + strlen(BDEV_KEY);
}

struct bdev *bdev_kind_find(const struct call *call)
{
	const struct bdev_module *module = call->handler->kind->module;
	struct bdev *bdev = bdev_find(name_in_key(call));

	return bdev && (!module || bdev->module == module) ? bdev : NULL;
}

int bdev_kind_destroy(struct call *call)
{
	struct bdev *bdev = bdev_kind_find(call);

	if (!bdev)
		return 0;
	bdev_delete(bdev, call_done, call);
	return CALL_ASYNC;
}

void bdev_kind_created(void *context, struct bdev *bdev, const struct error *error)
{
	if (bdev)
		call_return(context, json_string(bdev->name));
	call_done(context, error);
}

static const char *base_name(const struct call *call)
{
	return dependency_base_name(call->handler->kind, call->params, 0);
}

int bdev_kind_check_stacked(struct call *call)
{
	struct uuid uuid;

	if (bdev_check_name(name_in_key(call), &call->error) < 0)
		return call->error.code;
	if (strcmp(name_in_key(call), base_name(call)) == 0)
		return error_set(&call->error, -EINVAL, "bdev '%s' cannot be its own base",
				 name_in_key(call));
	return param_uuid(call->params, "uuid", &uuid, &call->error);
}

struct bdev *bdev_kind_find_base(struct call *call)
{
	struct bdev *base = bdev_find(base_name(call));

	call->lacks_base = !base;
	if (!base)
		log_warning("%s waits for bdev '%s', which does not exist yet", call->method->name,
			    base_name(call));
	return base;
}

static void refuse_io(void *state, struct bdev_io *io)
{
	bdev_io_complete(io, NVME_STATUS_INTERNAL_ERROR);
}

int bdev_create_placeholder(const char *name, uint32_t block_size, const struct uuid *uuid,
			    struct error *error)
{
	static const struct bdev_module placeholder = { "placeholder", "Placeholder",
							.ops.submit = refuse_io };
	struct bdev *bdev = calloc(1, sizeof(*bdev));

	if (!bdev)
		return error_set_errno(error, -ENOMEM, "bdev '%s'", name);
	if (uuid)
		bdev->uuid = *uuid;
	bdev->block_size = block_size;
	bdev->block_count = UINT32_MAX; /* Enough to be split. */
	bdev->numa_node = -1;

	int result = bdev_register(bdev, &placeholder, name, NULL, error);

	if (result < 0)
		free(bdev);
	return result;
}
