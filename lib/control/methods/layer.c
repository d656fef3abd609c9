/* Checking, creating and deleting a built-in bdev that is stacked on one base. */
#include "control/methods/layer.h"

#include "bdev/bdev.h"
#include "bdev/stack.h"
#include "control/call.h"
#include "control/methods/params.h"
#include "util/log.h"

const json_t *layer_base(const json_t *params)
{
	const json_t *base = json_object_get(params, "base_bdev_name");

	if (!base)
		base = json_object_get(params, "base_name");
	return base ? base : json_object_get(params, "base_bdev");
}

const char *layer_base_name(const json_t *params)
{
	return json_string_value(layer_base(params));
}

int layer_check(struct call *call)
{
	struct uuid uuid;

	if (strncmp(call->key, "bdev\t", strlen("bdev\t")) == 0) {
		if (bdev_check_name(layer_name_in_key(call), &call->error) < 0)
			return call->error.code;
		if (strcmp(layer_name_in_key(call), layer_base_name(call->params)) == 0)
			return error_set(&call->error, -EINVAL, "bdev '%s' cannot be its own base",
					 layer_name_in_key(call));
	}
	return param_uuid(call->params, "uuid", &uuid, &call->error);
}

int layer_create(struct call *call)
{
	const struct layer_kind *kind = container_of(call->handler->kind, struct layer_kind, kind);
	struct bdev *base = bdev_find(layer_base_name(call->params));

	if (base)
		return kind->create(base, call->params, &call->error);
	log_warning("%s waits for bdev '%s', which does not exist yet", call->method->name,
		    layer_base_name(call->params));
	call->lacks_base = true;
	return 0;
}

struct bdev *layer_find(const char *name, const char *module)
{
	struct bdev *bdev = bdev_find(name);

	return bdev && bdev_layer_of(bdev, module) ? bdev : NULL;
}

int layer_destroy(struct call *call, const char *module)
{
	struct bdev *bdev = layer_find(layer_name_in_key(call), module);

	if (!bdev)
		return 0;
	bdev_delete(bdev, call_done, call);
	return CALL_ASYNC;
}
