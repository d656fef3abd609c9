/* A request to examine a bdev is saved, so what it has found comes back at the next start. */
#include "control/methods/examine.h"

#include "bdev/examine.h"
#include "control/bdev_kind.h"
#include "control/methods/params.h"
#include "control/object.h"

bool examine_is_wanted(const struct bdev *bdev)
{
	const json_t *options = object_saved_params("setting\tbdev_set_options");

	return bdev->must_examine ||
	       method_boolean(schema_find("bdev_set_options"), options, "bdev_auto_examine");
}

static int make_examine_key(struct call *call)
{
	return call_set_key(call, "examination\t%s", param_resolve_bdev(call->params, "name"));
}

static const json_t *examined_bdev(const json_t *params)
{
	return json_object_get(params, "name");
}

static int examine_bdev(struct call *call)
{
	struct bdev *bdev = bdev_kind_find_base(call);

	if (bdev)
		bdev_examine(bdev);
	return 0;
}

static const struct object_kind examine_kind = {
	.section = "bdev",
	.stage = STAGE_BDEV_SETTING,
	.make_key = make_examine_key,
	.bases = examined_bdev,
	.waits_for_bases = true,
};

const struct handler examine_handlers[] = {
	{ "bdev_examine", EFFECT_CREATE, &examine_kind, .run = examine_bdev, .dry_run = examine_bdev },
	{ 0 },
};
