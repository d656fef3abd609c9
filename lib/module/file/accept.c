/*
 * A change's `check` cannot wait for a worker. So the client's call first finds the identity, and then makes
 * a second call, which is the change.
 */
#include "module/file/accept.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "control/bdev_kind.h"
#include "control/identity.h"
#include "control/methods/params.h"
#include "control/object.h"
#include "control/result.h"
#include "control/transaction.h"
#include "module/file/file.h"
#include "reactor/runtime.h"
#include "reactor/worker.h"

struct identity_change {
	struct work work;
	struct call *call; /* The client's. */
	struct handler handler;
	json_t *filename;
	int result;
	struct error error;
	char identity[BDEV_FILE_IDENTITY_SIZE];
};

static struct identity_change *change_of(const struct call *call)
{
	return call->finished_context;
}

static void finish(struct identity_change *change, const struct error *error)
{
	call_done(change->call, error);
	json_decref(change->filename);
	free(change);
}

static void change_finished(struct call *call, int result)
{
	finish(change_of(call), result < 0 ? &call->error : NULL);
}

static void start_change(struct identity_change *change)
{
	const struct registration registration = { change->call->method, &change->handler };
	struct call *call = call_new(&registration, change_finished, change);

	if (!call) {
		error_format_errno(&change->error, -ENOMEM, "cannot save the identity");
		finish(change, &change->error);
		return;
	}
	call->params = json_incref(change->call->params);
	transaction_start(call);
}

static const struct object *find_object(struct call *call, char key[KEY_SIZE])
{
	snprintf(key, KEY_SIZE, BDEV_KEY "%s", param_resolve_bdev(call->params, "name"));
	return object_find(key);
}

/* Accepting */

static bool is_file(const struct object *object)
{
	const char *method = param_string(object->entry, "method");

	return (strcmp(method, "bdev_aio_create") == 0 || strcmp(method, "bdev_uring_create") == 0) &&
	       param_string(object_params(object), "filename");
}

static int check_active(struct call *call)
{
	const struct bdev *bdev = bdev_kind_find(call);
	const char *name = call_string(call, "name");

	if (!bdev)
		return error_set(
			&call->error, -ENODEV,
			"bdev '%s' has gone with its device; restart the target, then accept the new one",
			name);
	if (call_boolean(call, "new_uuid") || call_string(call, "filename"))
		return error_set(
			&call->error, -EBUSY,
			"bdev '%s' is in use, so it keeps its UUID and its path; restart the target first",
			name);
	return 0;
}

static int check_accept(struct call *call)
{
	const struct identity_change *change = change_of(call);

	if (object_find(call->key)->state == OBJECT_ACTIVE) {
		if (check_active(call) < 0)
			return call->error.code;
		if (strcmp(change->identity, bdev_file_options(bdev_kind_find(call))->identity) == 0)
			return CALL_NO_CHANGE;
	}
	json_object_set(call->saved, "filename", change->filename);
	put_string(call->saved, "identity", change->identity);
	return identity_renew_uuid(call);
}

/* Only a loaded module can identify its storage, so the next restore saves whichever it finds. */
static int check_accept_loaded(struct call *call)
{
	if (object_find(call->key)->state == OBJECT_ACTIVE)
		return check_active(call) < 0 ? call->error.code : CALL_NO_CHANGE;
	json_object_del(call->saved, "identity");
	return identity_renew_uuid(call);
}

static int reopen(struct call *call)
{
	struct bdev *bdev;

	if (bdev_lookup(call_string(call, "name"), &bdev, &call->error) < 0)
		return call->error.code;
	return call_async(bdev_file_reopen(bdev, change_of(call)->identity, call_done, call, &call->error));
}

static void identify_on_worker(struct work *work)
{
	struct identity_change *change = container_of(work, struct identity_change, work);

	change->result =
		bdev_file_identify(json_string_value(change->filename), change->identity, &change->error);
}

static void identified(struct work *work)
{
	struct identity_change *change = container_of(work, struct identity_change, work);

	if (change->result < 0)
		finish(change, &change->error);
	else
		start_change(change);
}

int file_accept(struct call *call)
{
	char key[KEY_SIZE];
	const struct object *object = find_object(call, key);
	const json_t *saved = object_params(object);

	if (!saved)
		return object_report_missing(key, strlen(key), &call->error);
	if (!is_file(object) && (call_string(call, "filename") || !param_string(saved, "identity")))
		return error_set(&call->error, -ENODEV, "bdev '%s' is neither an aio nor a uring bdev",
				 call_string(call, "name"));
	if (param_make_absolute(call->params, "filename", &call->error) < 0)
		return call->error.code;

	json_t *filename = json_object_get(call_string(call, "filename") ? call->params : saved, "filename");
	struct identity_change *change = calloc(1, sizeof(*change));

	if (!change)
		return error_set_errno(&call->error, -ENOMEM, "%s", call->method->name);
	change->call = call;
	change->handler = (struct handler){ call->handler->method, EFFECT_CHANGE, object->handler->kind,
					    .check = check_accept, .run = reopen };
	if (is_file(object)) {
		change->filename = json_incref(filename);
		work_submit_isolated(runtime_control(), &change->work, identify_on_worker, identified);
	} else {
		change->handler.check = check_accept_loaded;
		change->handler.run = NULL;
		start_change(change);
	}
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
	const struct object *object = error ? NULL : find_object(call, key);

	if (!object || !param_string(object_params(object), "identity")) {
		call_done(call, error);
		return;
	}

	struct identity_change *change = calloc(1, sizeof(*change));

	if (!change) {
		error_format_errno(&call->error, -ENOMEM, "%s", call->method->name);
		call_done(call, &call->error);
		return;
	}
	change->call = call;
	change->handler = (struct handler){ call->handler->method, EFFECT_CHANGE, object->handler->kind,
					    .check = check_resized };
	start_change(change);
}
