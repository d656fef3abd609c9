/* What the methods of most kinds of bdev share. */
#include "control/methods/bdev_common.h"

#include "bdev/bdev.h"
#include "control/call.h"
#include "control/methods/params.h"

int bdevs_identify(struct call *call)
{
	bool is_new = call->handler->effect == EFFECT_CREATE;

	return call_set_key(call, "bdev\t%s",
			    is_new ? param_string(call->params, "name")
				   : param_resolve_bdev(call->params, "name"));
}

int bdevs_destroy(struct call *call)
{
	struct bdev *bdev = bdev_find(param_string(call->saved, "name"));

	if (!bdev)
		return 0;
	bdev_delete(bdev, call_done, call);
	return CALL_ASYNC;
}

void bdevs_created(void *context, struct bdev *bdev, const struct error *error)
{
	if (bdev)
		call_return(context, json_string(bdev->name));
	call_done(context, error);
}
