/* Saving, renewing and reporting the identity of a bdev's storage. */
#include "control/identity.h"

#include <string.h>

#include "control/bdev_kind.h"
#include "control/cascade.h"
#include "control/commit.h"
#include "control/methods/params.h"
#include "control/object.h"
#include "control/owner.h"
#include "control/result.h"

/* In the descriptor's order, so that a configuration is the same after it has been loaded again. */
void identity_save(struct call *call, const struct uuid *uuid, const char *identity)
{
	char text[UUID_TEXT_SIZE];
	json_t *ordered;

	uuid_to_text(uuid, text);
	put_string(call->saved, "uuid", text);
	put_string(call->saved, "identity", identity);
	if (schema_validate(call->method, call->saved, &ordered, &call->error) < 0)
		return;
	json_decref(call->saved);
	call->saved = ordered;
}

void identity_finish_creation(struct call *call, struct bdev *bdev)
{
	if (call->is_restoring && !json_equal(call->saved, object_saved_params(call->key)))
		commit_restored(call);
	else
		bdev_kind_created(call, bdev, NULL);
}

static bool has_identifiers(const json_t *params)
{
	const json_t *namespace = json_object_get(params, "namespace");

	return param_string(params, "uuid") || param_string(namespace, "uuid") ||
	       param_string(namespace, "nguid") || param_string(namespace, "eui64");
}

/* A store is in no saved call, so a missing volume may have been on any disk. */
static bool is_on_missing_volume(const struct dependency *dependency)
{
	return !owner_find(dependency->bdev_name);
}

bool identity_is_any_volume_missing(void)
{
	list_for_each(struct dependency, dependency, dependencies_missing(), missing_link) {
		if (is_on_missing_volume(dependency))
			return true;
	}
	return false;
}

/* Hosts are told of a store's other data by the EUI64, which a move or the operator may have fixed. */
static int check_volumes(struct error *error)
{
	char name[OBJECT_NAME_SIZE];
	json_t *users = json_object();
	const char *key;
	json_t *unused;
	int result = 0;

	list_for_each(struct dependency, dependency, dependencies_missing(), missing_link) {
		if (is_on_missing_volume(dependency))
			cascade_collect(dependency->object->key, users, NULL);
	}
	json_object_foreach(users, key, unused) {
		const json_t *namespace = json_object_get(object_saved_params(key), "namespace");

		if (param_string(namespace, "eui64") || param_string(namespace, "moved_from"))
			result = error_set(
				error, -EBUSY,
				"%s has identifiers of its own, and its volume may be on this disk; "
				"remove it first",
				key_describe(key, name));
	}
	json_decref(users);
	return result;
}

/* Through any identifier that stays, however far above the bdev, hosts would take other data for the old. */
int identity_check_users(json_t *users, struct error *error)
{
	char name[OBJECT_NAME_SIZE];
	const char *key;
	json_t *unused;
	int result = 0;

	json_object_foreach(users, key, unused) {
		if (has_identifiers(object_saved_params(key)))
			result = error_set(error, -EBUSY,
					   "%s has identifiers of its own, which would stay; remove it first",
					   key_describe(key, name));
	}
	json_decref(users);
	return result < 0 ? result : check_volumes(error);
}

int identity_renew_uuid(struct call *call)
{
	struct uuid uuid = uuid_mark_renewed(uuid_random());
	char text[UUID_TEXT_SIZE];

	if (!call_boolean(call, "new_uuid"))
		return 0;
	uuid_to_text(&uuid, text);
	put_string(call->saved, "uuid", text);

	json_t *users = json_object();

	cascade_collect(call->key, users, NULL);
	json_object_del(users, call->key);
	return identity_check_users(users, &call->error);
}

int identity_report_mismatch(const char *bdev_name, const char *path, const char *saved, const char *found,
			     bool is_restoring, struct error *error)
{
	error_format(error, -EMEDIUMTYPE, "%.160s is another disk: it was [%.160s] and is now [%.160s]",
		     path ?: bdev_name, saved, found);
	if (!is_restoring)
		return error_set(
			error, -EMEDIUMTYPE,
			"%s. To serve it, leave out 'identity', and 'uuid' too if it holds other data",
			error->message);
	return error_set(error, -EMEDIUMTYPE,
			 "%s. To serve it, with --new-uuid if it holds other data%s, run: "
			 "heddlectl heddle_accept_disk '%s'",
			 error->message, path ? ", or the first disk, with --filename and its new path" : "",
			 bdev_name);
}
