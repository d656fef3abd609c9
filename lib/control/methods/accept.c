/* heddle_accept_disk. A kind that cannot identify its storage beforehand takes what its next restore finds.
 */
#include "control/methods/accept.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "control/bdev_kind.h"
#include "control/identity.h"
#include "control/methods/params.h"
#include "control/object.h"
#include "control/transaction.h"

void *identity_change_new(struct call *call, const struct object *object, size_t size)
{
	struct identity_change *change = calloc(1, size);

	if (!change) {
		error_format_errno(&call->error, -ENOMEM, "%s", call->method->name);
		return NULL;
	}
	change->call = call;
	change->handler =
		(struct handler){ call->handler->method, EFFECT_CHANGE, .kind = object->handler->kind };
	return change;
}

void identity_change_end(struct identity_change *change, const struct error *error)
{
	call_done(change->call, error);
	free(change);
}

static void change_finished(struct call *call, int result)
{
	identity_change_end(identity_change_of(call), result < 0 ? &call->error : NULL);
}

void identity_change_start(struct identity_change *change)
{
	const struct registration registration = { change->call->method, &change->handler };
	struct call *call = call_new(&registration, change_finished, change);

	if (!call) {
		error_format_errno(&change->call->error, -ENOMEM, "cannot save the identity");
		identity_change_end(change, &change->call->error);
		return;
	}
	call->params = json_incref(change->call->params);
	transaction_start(call);
}

const struct object *accept_find_object(struct call *call, char key[KEY_SIZE])
{
	snprintf(key, KEY_SIZE, BDEV_KEY "%s", param_resolve_bdev(call->params, "name"));
	return object_find(key);
}

int accept_check_active(struct call *call)
{
	const char *name = call_string(call, "name");

	if (!bdev_kind_find(call))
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

static int forget_identity(struct call *call)
{
	if (object_find(call->key)->state == OBJECT_ACTIVE)
		return accept_check_active(call) < 0 ? call->error.code : CALL_NO_CHANGE;
	json_object_del(call->saved, "identity");
	return identity_renew_uuid(call);
}

static int accept_disk(struct call *call)
{
	char key[KEY_SIZE];
	const struct object *object = accept_find_object(call, key);
	const json_t *saved = object_params(object);

	if (!saved)
		return object_report_missing(key, strlen(key), &call->error);
	if (object->handler->kind->accept && param_string(saved, "filename"))
		return object->handler->kind->accept(call, object);
	if (call_string(call, "filename") || !param_string(saved, "identity"))
		return error_set(&call->error, -ENODEV, "bdev '%s' is neither an aio nor a uring bdev",
				 call_string(call, "name"));

	struct identity_change *change = identity_change_new(call, object, sizeof(*change));

	if (!change)
		return call->error.code;
	change->handler.check = forget_identity;
	identity_change_start(change);
	return CALL_ASYNC;
}

const struct handler accept_handlers[] = {
	{ "heddle_accept_disk", .run = accept_disk },
	{ 0 },
};
