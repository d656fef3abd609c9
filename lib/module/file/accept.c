/* A worker finds the identity of what is at the path, and a change then saves it. */
#include "module/file/accept.h"

#include <limits.h>
#include <string.h>

#include "control/bdev_kind.h"
#include "control/identity.h"
#include "control/methods/accept.h"
#include "control/methods/params.h"
#include "control/object.h"
#include "control/result.h"
#include "module/file/file.h"
#include "reactor/runtime.h"
#include "reactor/worker.h"
#include "util/text.h"

/* Accepting */

struct file_change {
	struct identity_change common;
	struct work work;
	int result;
	struct error error;
	char filename[PATH_MAX];
	char identity[BDEV_FILE_IDENTITY_SIZE];
};

static int check_accept(struct call *call)
{
	const struct file_change *change = identity_change_of(call);

	if (object_find(call->key)->state == OBJECT_ACTIVE) {
		if (accept_check_active(call) < 0)
			return call->error.code;
		if (strcmp(change->identity, bdev_file_options(bdev_kind_find(call))->identity) == 0)
			return CALL_NO_CHANGE;
	}
	put_string(call->saved, "filename", change->filename);
	put_string(call->saved, "identity", change->identity);
	return identity_renew_uuid(call);
}

static int reopen(struct call *call)
{
	const struct file_change *change = identity_change_of(call);
	struct bdev *bdev;

	if (bdev_lookup(call_string(call, "name"), &bdev, &call->error) < 0)
		return call->error.code;
	return call_async(bdev_file_reopen(bdev, change->identity, call_done, call, &call->error));
}

static void identify_on_worker(struct work *work)
{
	struct file_change *change = container_of(work, struct file_change, work);

	change->result = bdev_file_identify(change->filename, change->identity, &change->error);
}

static void identified(struct work *work)
{
	struct file_change *change = container_of(work, struct file_change, work);

	if (change->result < 0)
		identity_change_end(&change->common, &change->error);
	else
		identity_change_start(&change->common);
}

int file_accept(struct call *call, const struct object *object)
{
	if (param_make_absolute(call->params, "filename", &call->error) < 0)
		return call->error.code;

	struct file_change *change = identity_change_new(call, object, sizeof(*change));

	if (!change)
		return call->error.code;
	change->common.handler.check = check_accept;
	change->common.handler.run = reopen;
	text_copy(change->filename, sizeof(change->filename),
		  call_string(call, "filename") ?: param_string(object_params(object), "filename"));
	work_submit_isolated(runtime_control(), &change->work, identify_on_worker, identified);
	return CALL_ASYNC;
}

/* Resizing */

static int check_resized(struct call *call)
{
	const struct bdev *bdev = bdev_kind_find(call);

	if (!bdev)
		return CALL_NO_CHANGE;
	put_string(call->saved, "identity", bdev_file_options(bdev)->identity);
	return json_equal(call->saved, object_saved_params(call->key)) ? CALL_NO_CHANGE : 0;
}

void file_rescanned(void *context, const struct error *error)
{
	struct call *call = context;
	char key[KEY_SIZE];
	const struct object *object = error ? NULL : accept_find_object(call, key);

	if (!object || !param_string(object_params(object), "identity")) {
		call_done(call, error);
		return;
	}

	struct identity_change *change = identity_change_new(call, object, sizeof(*change));

	if (!change) {
		call_done(call, &call->error);
		return;
	}
	change->handler.check = check_resized;
	identity_change_start(change);
}
