/* Bdevs that add latency to another. */
#include "control/methods/delay_bdev.h"

#include "bdev/module/delay.h"
#include "bdev/stack.h"
#include "control/call.h"
#include "control/methods/bdev_common.h"
#include "control/methods/layer.h"
#include "control/methods/params.h"
#include "control/result.h"

/* By enum bdev_delay_latency. */
static const char *const latency_params[BDEV_DELAY_LATENCIES] = { "avg_read_latency", "p99_read_latency",
								  "avg_write_latency", "p99_write_latency" };

static int identify_delay(struct call *call)
{
	if (call->handler->effect == EFFECT_CHANGE)
		return call_set_key(call, "bdev\t%s", param_resolve_bdev(call->params, "delay_bdev_name"));
	if (call->handler->effect == EFFECT_CREATE)
		param_resolve_bdev(call->params, "base_bdev_name");
	return bdevs_identify(call);
}

static int make_delay(struct bdev *base, const json_t *params, struct error *error)
{
	struct bdev_delay_options options = { .name = param_string(params, "name"), .base_name = base->name };
	struct bdev *bdev;

	for (enum bdev_delay_latency latency = 0; latency < BDEV_DELAY_LATENCIES; latency++)
		options.microseconds[latency] = (uint64_t)param_number(params, latency_params[latency], 0);
	if (param_uuid(params, "uuid", &options.uuid, error) < 0)
		return error->code;
	return bdev_delay_create(&options, &bdev, error);
}

static int create_delay(struct call *call)
{
	call_return(call, json_string(param_string(call->params, "name")));
	return layer_create(call);
}

static int destroy_delay(struct call *call)
{
	return layer_destroy(call, "delay");
}

static enum bdev_delay_latency latency_of(const struct call *call)
{
	const char *type = param_string(call->params, "latency_type");
	enum bdev_delay_latency latency = 0;

	while (latency < BDEV_DELAY_P99_WRITE && strncmp(latency_params[latency], type, strlen(type)) != 0)
		latency++;
	return latency;
}

static int check_latency(struct call *call)
{
	json_object_set(call->saved, latency_params[latency_of(call)],
			json_object_get(call->params, "latency_us"));
	return 0;
}

static int update_latency(struct call *call)
{
	struct bdev *bdev = layer_find(layer_name_in_key(call), "delay");

	if (bdev)
		bdev_delay_set_latency(bdev, latency_of(call),
				       (uint64_t)param_number(call->params, "latency_us", 0));
	return 0;
}

json_t *delay_bdevs_describe(const struct bdev *bdev)
{
	const struct bdev_layer *layer = bdev_layer_of(bdev, "delay");

	if (!layer)
		return NULL;

	json_t *delay =
		json_pack("{s:s, s:s}", "name", bdev->name, "base_bdev_name", bdev_layer_base(layer)->name);

	for (enum bdev_delay_latency latency = 0; latency < BDEV_DELAY_LATENCIES; latency++)
		put_number(delay, latency_params[latency], bdev_delay_get_latency(bdev, latency));
	return json_pack("{s:o}", "delay", delay);
}

static const struct layer_kind delay_kind = {
	{ LAYER_KIND, .identify = identify_delay, .destroy = destroy_delay },
	make_delay,
};

const struct handler delay_bdev_handlers[] = {
	{ "bdev_delay_create", CREATES_LAYER(delay_kind, create_delay) },
	{ "bdev_delay_update_latency", EFFECT_CHANGE, &delay_kind.kind, .check = check_latency,
	  .run = update_latency },
	{ "bdev_delay_delete", EFFECT_DELETE, .kind = &delay_kind.kind },
	{ 0 },
};
