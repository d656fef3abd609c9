/* All of it follows from the kinds, the handlers and the descriptors, so it holds for a loaded module's too.
 */
#include "control/describe.h"

#include <string.h>

#include "bdev/stack.h"
#include "control/call.h"
#include "control/methods/params.h"
#include "control/owner.h"
#include "control/result.h"
#include "schema/significant.h"

static const char *const effects[] = {
	[EFFECT_NONE] = "none",	    [EFFECT_CREATE] = "create", [EFFECT_SET] = "set",
	[EFFECT_CHANGE] = "change", [EFFECT_DELETE] = "delete",
};

/* A bdev without an owner, such as a volume, needs what its bases need. */
static void add_owners(json_t *roots, const char *bdev_name)
{
	const struct bdev *bdev = bdev_find(bdev_name);
	char key[KEY_SIZE];

	if (!bdev || owner_find(bdev_name)) {
		owner_key(bdev_name, key);
		json_array_append_new(roots, json_string(key));
		return;
	}
	if (bdev->indirect_base)
		add_owners(roots, bdev->indirect_base->name);
	for (unsigned int i = 0; i < bdev_base_count(bdev); i++) {
		if (bdev_base(bdev, i))
			add_owners(roots, bdev_base(bdev, i)->name);
	}
}

/* An array finds its members by itself, so its kind has no `bases`. It cannot outlast them all the same. */
static const json_t *members_of(const struct object_kind *kind, const json_t *params)
{
	return kind->bases ? NULL : json_object_get(params, "base_bdevs");
}

static const char *base_name(const struct object_kind *kind, const json_t *params, size_t index)
{
	const json_t *members = members_of(kind, params);

	return members ? json_string_value(json_array_get(members, index))
		       : dependency_base_name(kind, params, index);
}

static json_t *describe_bases(const struct object_kind *kind, const json_t *params)
{
	json_t *bases = json_array();
	const char *name;

	for (size_t i = 0; (name = base_name(kind, params, i)); i++) {
		json_t *owners = json_array();

		/* It may be saved by its UUID. */
		name = bdev_find(name) ? bdev_find(name)->name : name;
		add_owners(owners, name);
		json_array_append_new(bases, json_pack("{s:s, s:b, s:o}", "name", name, "exists",
						       bdev_find(name) != NULL, "owners", owners));
	}
	return bases;
}

static void put_if_true(json_t *object, const char *name, bool value)
{
	if (value)
		put_boolean(object, name, true);
}

/* `found` is NULL for an object whose method or parameters this daemon does not know. */
static json_t *describe(const struct registration *found, const struct object_kind *kind, const char *key,
			const char *method, json_t *params)
{
	char name[OBJECT_NAME_SIZE];
	json_t *described =
		json_pack("{s:s, s:s, s:s, s:O, s:o, s:s, s:i, s:o}", "key", key, "object",
			  key_describe(key, name), "method", method, "params", params, "significant",
			  found ? schema_significant(found->method, params) : json_incref(params), "effect",
			  effects[found ? found->handler->effect : EFFECT_CREATE], "stage", (int)kind->stage,
			  "bases", describe_bases(kind, params));

	if (!kind->has_no_parent && key_parent_length(key))
		json_object_set_new(described, "parent", json_stringn(key, key_parent_length(key)));
	put_if_true(described, "claims_bases", kind->claims_bases || members_of(kind, params));
	put_if_true(described, "waits_for_bases", kind->waits_for_bases || members_of(kind, params));
	put_if_true(described, "is_bdev", kind->stage == STAGE_BDEV);
	put_if_true(described, "names_bdevs", kind->provider);
	put_if_true(described, "only_at_start", found && !method_allows(found->method, PHASE_RUNTIME));
	put_if_true(described, "is_only_saved", found && !found->handler->run);
	return described;
}

/* A name that the daemon would choose differs from one time to the next. */
static int make_key(struct call *call)
{
	const struct handler *handler = call->handler;

	if (handler->effect == EFFECT_CREATE && handler->kind->stage == STAGE_BDEV &&
	    schema_find_param(call->method->params, "name") && !param_string(call->params, "name"))
		return error_set(&call->error, -EINVAL, "give it a 'name', by which it can be found again");
	if (param_make_absolute(call->params, "filename", &call->error) < 0 ||
	    param_make_absolute(json_object_get(call->params, "namespace"), "ptpl_file", &call->error) < 0)
		return call->error.code;
	return handler->kind->make_key(call);
}

json_t *describe_call(const char *method, const json_t *params)
{
	struct call call = { 0 };
	const struct registration *found = registry_find(method, &call.error);
	json_t *described;

	if (!found)
		return json_pack("{s:s}", "error", call.error.message);
	call.method = found->method;
	call.handler = found->handler;
	if (schema_validate(call.method, params, &call.params, &call.error) < 0 ||
	    (call.handler->effect != EFFECT_NONE && make_key(&call) < 0))
		described = json_pack("{s:s}", "error", call.error.message);
	else if (call.handler->effect == EFFECT_NONE)
		described =
			json_pack("{s:s, s:s}", "method", call.method->name, "effect", effects[EFFECT_NONE]);
	else
		described = describe(found, call.handler->kind, call.key, call.method->name, call.params);
	json_decref(call.params);
	return described;
}

/* A deletion's parameters have the names of the creation's. Where "name" is not among those, it is the
 * bdev's. */
static json_t *describe_deletion(const struct object *object)
{
	const json_t *saved = object_params(object);
	const struct registration *found = registry_all();

	while (found->method &&
	       (found->handler->kind != object->handler->kind || found->handler->effect != EFFECT_DELETE))
		found++;
	if (!found->method)
		return NULL;

	json_t *params = json_object();

	params_for_each(param, found->method->params) {
		json_t *value = json_object_get(saved, param->name);

		if (!value)
			value = json_object_get(json_object_get(saved, "namespace"), param->name);
		if (value && strcmp(param->name, "force") != 0)
			json_object_set(params, param->name, value);
		else if (strcmp(param->name, "name") == 0 && object_bdev_name(object))
			put_string(params, "name", object_bdev_name(object));
	}
	return json_pack("{s:s, s:o}", "method", found->method->name, "params", params);
}

/* A loaded module does not say where its data is. If nothing identifies the storage, it may be memory. */
static bool holds_data(const struct object *object)
{
	const struct bdev *bdev = owner_next_bdev(object, NULL);

	return object->handler->kind->holds_data || (bdev && !schema_find(object->handler->method) &&
						     bdev->uuid_is_random && bdev_base_count(bdev) == 0);
}

json_t *describe_object(const struct object *object)
{
	const char *method = param_string(object->entry, "method");
	struct error unused;
	const struct registration *found = object_is_unknown(object) ? NULL : registry_find(method, &unused);
	json_t *params;

	if (!found || schema_validate_saved(found->method, object_params(object), &params, &unused) < 0) {
		found = NULL;
		params = json_incref((json_t *)object_params(object));
	}

	json_t *described = describe(found, object->handler->kind, object->key, method, params);
	json_t *deletion = describe_deletion(object);

	if (deletion)
		json_object_set_new(described, "deletion", deletion);
	put_if_true(described, "holds_data", !object_is_unknown(object) && holds_data(object));
	json_decref(params);
	return described;
}

static json_t *describe_changers_of(const struct object_kind *kind)
{
	json_t *changers = json_object();

	for (const struct registration *each = registry_all(); each->method; each++) {
		if (each->handler->kind != kind || each->handler->effect != EFFECT_CHANGE)
			continue;

		json_t *params = json_object();

		params_for_each(param, each->method->params)
			put_boolean(params, param->name, param->traits & REQUIRED);
		json_object_set_new(changers, each->method->name, params);
	}
	return changers;
}

json_t *describe_changers(void)
{
	json_t *all = json_object();

	for (const struct registration *each = registry_all(); each->method; each++) {
		if (each->handler->kind && each->handler->effect != EFFECT_DELETE)
			json_object_set_new(all, each->method->name,
					    describe_changers_of(each->handler->kind));
	}
	return all;
}
