/* Most bdevs belong to the object "bdev\tNAME". A struct bdev_provider tells the owner of the others. */
#include "control/owner.h"

#include <stdio.h>

#include "control/call.h"
#include "control/module.h"

/* Returns whether a provider gave the key. */
static bool find_key(const char *bdev_name, char key[KEY_SIZE])
{
	const struct bdev *bdev = bdev_find(bdev_name);

	snprintf(key, KEY_SIZE, BDEV_KEY "%s", bdev ? bdev->name : bdev_name);
	/* A pending object keeps its name, even if another bdev has taken that meanwhile. */
	if (object_find(key))
		return false;
	module_for_each(module) {
		const struct bdev_provider *provider = module->provider;

		if (!provider)
			continue;
		if (bdev && provider->key_of_bdev(bdev, key))
			return true;
		/* Under --check, the bdev may be a placeholder for the provider's. */
		if ((!bdev || calls_are_dry_run()) && provider->key_of_missing(bdev_name, key))
			return true;
	}
	return false;
}

void owner_key(const char *bdev_name, char key[KEY_SIZE])
{
	find_key(bdev_name, key);
}

static bool is_usable(const struct object *object)
{
	return object->state == OBJECT_ACTIVE && !object->is_deleting;
}

static struct object *find_by_root(const char *root)
{
	struct object *found = object_find(root);

	object_for_each_child(object, root) {
		if (object->entry && (!found || (!is_usable(found) && is_usable(object))))
			found = object;
	}
	return found;
}

struct object *owner_find(const char *bdev_name)
{
	char key[KEY_SIZE];

	find_key(bdev_name, key);
	return find_by_root(key);
}

struct bdev *owner_next_bdev(const struct object *object, const struct bdev *previous)
{
	const struct bdev_provider *provider = object->handler->kind->provider;

	if (provider)
		return provider->next_bdev(object_params(object), previous);
	if (previous || object->state != OBJECT_ACTIVE || !object_bdev_name(object))
		return NULL;
	return bdev_find(object_bdev_name(object));
}

int owner_check_bdev(const char *bdev_name, struct error *error)
{
	char key[KEY_SIZE];
	bool has_provider = find_key(bdev_name, key);
	const struct object *owner = find_by_root(key);
	bool is_saved = owner ? owner->entry != NULL : !has_provider;

	if (owner && owner->state == OBJECT_PENDING)
		return object_report_pending(owner, error);
	if (owner && owner->is_deleting)
		return error_set(error, -EBUSY, "bdev %s is being deleted", bdev_name);
	/* Under --check, not every object creates its bdevs. */
	if (is_saved && (bdev_find(bdev_name) || (owner && calls_are_dry_run())))
		return 0;
	if (owner && owner->handler->kind->explain_missing &&
	    owner->handler->kind->explain_missing(bdev_name, error) < 0)
		return error->code;
	return error_set(error, -ENODEV, "bdev %s does not exist; bdev_get_bdevs lists them", bdev_name);
}

int owner_check_dependencies(const struct object_kind *kind, const char *key, const json_t *params,
			     struct error *error)
{
	size_t length;
	const struct object *parent = object_find_parent(kind, key, &length);
	const char *base;
	int result = 0;

	if (length && !parent)
		return object_report_missing(key, length, error);
	for (size_t i = 0; result == 0 && (base = dependency_base_name(kind, params, i)); i++)
		result = owner_check_bdev(base, error);
	if (result != -ENODEV && parent && parent->state != OBJECT_ACTIVE)
		return object_report_pending(parent, error);
	return result;
}
