/* Bdevs that fail on request. */
#include "control/methods/error_bdev.h"

#include "bdev/module/error.h"
#include "bdev/stack.h"
#include "control/call.h"
#include "control/methods/bdev_common.h"
#include "control/methods/layer.h"
#include "control/methods/params.h"

static int identify_error(struct call *call)
{
	if (call->handler->effect != EFFECT_CREATE)
		return bdevs_identify(call);
	return call_set_key(call, "bdev\tEE_%s", param_resolve_bdev(call->params, "base_name"));
}

static int make_error(struct bdev *base, const json_t *params, struct error *error)
{
	struct uuid uuid = { 0 };
	struct bdev *bdev;

	if (param_uuid(params, "uuid", &uuid, error) < 0)
		return error->code;
	return bdev_error_create(base->name, &uuid, &bdev, error);
}

static int destroy_error(struct call *call)
{
	return layer_destroy(call, "error");
}

static struct bdev *lookup_error_bdev(struct call *call)
{
	const char *name = param_string(call->params, "name");
	struct bdev *bdev = layer_find(name, "error");

	if (!bdev)
		error_format(&call->error, -ENODEV,
			     "there is no error bdev '%s'; bdev_error_create makes one", name);
	return bdev;
}

static int read_fault(const json_t *params, struct bdev_fault *fault, struct error *error)
{
	const char *kind = param_string(params, "error_type");

	*fault = (struct bdev_fault){
		.kind = BDEV_FAULT_STATUS,
		.count = (uint32_t)param_number(params, "num", 1),
		.queue_depth = (uint64_t)param_number(params, "queue_depth", 0),
		.status = NVME_STATUS_INTERNAL_ERROR,
		.corrupt_offset = (uint64_t)param_number(params, "corrupt_offset", 0),
		.corrupt_value = (uint8_t)param_number(params, "corrupt_value", 0),
	};
	if (strcmp(kind, "nvme_failure") == 0)
		fault->status = param_number(params, "nvme_sct", 0) << 8 | param_number(params, "nvme_sc", 0);
	else if (strcmp(kind, "pending") == 0)
		fault->kind = BDEV_FAULT_PENDING;
	else if (strcmp(kind, "corrupt_data") == 0)
		fault->kind = BDEV_FAULT_CORRUPT;
	else if (strcmp(kind, "nomem") == 0)
		fault->kind = BDEV_FAULT_BUSY;

	if (fault->status == NVME_STATUS_SUCCESS)
		return error_set(error, -EINVAL,
				 "nvme_failure needs an nvme_sct or an nvme_sc that is not 0");
	if (fault->kind == BDEV_FAULT_CORRUPT && fault->corrupt_value == 0)
		return error_set(error, -EINVAL, "corrupt_data needs a corrupt_value that is not 0");
	return 0;
}

static int inject_error(struct call *call)
{
	static const char *const names[BDEV_IO_TYPES] = { [BDEV_IO_READ] = "read",
							  [BDEV_IO_WRITE] = "write",
							  [BDEV_IO_FLUSH] = "flush",
							  [BDEV_IO_UNMAP] = "unmap" };
	const char *io_type = param_string(call->params, "io_type");
	struct bdev *bdev = lookup_error_bdev(call);
	uint32_t io_types = BDEV_IO_BIT(BDEV_IO_TYPES) - 1;
	struct bdev_fault fault = { .count = 0 };

	if (!bdev || (strcmp(io_type, "clear") != 0 && read_fault(call->params, &fault, &call->error) < 0))
		return call->error.code;
	for (enum bdev_io_type type = 0; type < BDEV_IO_TYPES; type++) {
		if (names[type] && strcmp(names[type], io_type) == 0)
			io_types = BDEV_IO_BIT(type);
	}
	bdev_error_inject(bdev, io_types, &fault);
	return 0;
}

static int resume_pending(struct call *call)
{
	struct bdev *bdev = lookup_error_bdev(call);

	if (!bdev)
		return call->error.code;
	bdev_error_resume(bdev);
	return 0;
}

json_t *error_bdevs_describe(const struct bdev *bdev)
{
	const struct bdev_layer *layer = bdev_layer_of(bdev, "error");

	return layer ? json_pack("{s:{s:s}}", "error_disk", "base_bdev", bdev_layer_base(layer)->name) : NULL;
}

static const struct layer_kind error_kind = {
	{ LAYER_KIND, .identify = identify_error, .destroy = destroy_error },
	make_error,
};

const struct handler error_bdev_handlers[] = {
	{ "bdev_error_create", CREATES_LAYER(error_kind, layer_create) },
	{ "bdev_error_inject_error", .run = inject_error },
	{ "bdev_error_resume_pending", .run = resume_pending },
	{ "bdev_error_delete", EFFECT_DELETE, .kind = &error_kind.kind },
	{ 0 },
};
