/*
 * The walk follows the registered bdevs, so it also passes through those that have no owner. Saved names are
 * used only for bdevs that are missing. It is breadth-first, since a chain of waiting bdevs has no limit.
 */
#include "control/cascade.h"

#include "bdev/stack.h"
#include "control/owner.h"

struct cascade {
	struct list objects;
	json_t *bdevs; /* The names of those that go. */
	json_t *locks;
};

static void add_object(struct cascade *cascade, struct object *object)
{
	if (object && !list_is_linked(&object->cascade_link))
		list_append(&cascade->objects, &object->cascade_link);
}

static void add_descendants(struct cascade *cascade, const char *key)
{
	object_for_each_child(child, key)
		add_object(cascade, child);
}

static void add_dependent(struct cascade *cascade, const struct dependency *dependency)
{
	/* It has not been put on this bdev yet, which is a new one of that name. */
	if (dependency->object->state == OBJECT_WAITING && bdev_find(dependency->bdev_name))
		return;
	/* A registered bdev is found through its claims, which may differ from those that it once had. */
	if (dependency->is_optional && owner_next_bdev(dependency->object, NULL))
		return;
	add_object(cascade, dependency->object);
}

static bool survives(const struct cascade *cascade, const struct bdev *stacked)
{
	for (unsigned int i = 0; stacked->module->ops.base_removed && i < bdev_base_count(stacked); i++) {
		if (bdev_base(stacked, i) && !json_object_get(cascade->bdevs, bdev_base(stacked, i)->name))
			return true;
	}
	return false;
}

static void add_users_of_bdev(struct cascade *cascade, const struct bdev *bdev)
{
	json_object_set_new(cascade->bdevs, bdev->name, json_true());
	dependency_for_each_on_bdev(dependency, bdev)
		add_dependent(cascade, dependency);
	for (const struct bdev *upper = NULL; (upper = bdev_next_stacked(bdev, upper));) {
		struct object *owner = owner_find(upper->name);
		char key[KEY_SIZE];

		/* Also of one that survives, so that its other bases are not deleted at the same time. */
		if (cascade->locks) {
			owner_key(upper->name, key);
			json_object_set_new(cascade->locks, key, json_true());
		}
		if (survives(cascade, upper))
			continue;
		if (owner && owner->state == OBJECT_ACTIVE)
			add_object(cascade, owner);
		else
			add_users_of_bdev(cascade, upper);
	}
}

/* The bdevs of a controller stay as long as one of its paths does. */
static bool has_remaining_sibling(const char *root)
{
	object_for_each_child(sibling, root) {
		if (sibling->entry && !list_is_linked(&sibling->cascade_link))
			return true;
	}
	return false;
}

static void add_users_of_missing_bdevs(struct cascade *cascade, const char *root)
{
	char key[KEY_SIZE];

	list_for_each(struct dependency, dependency, dependencies_missing(), missing_link) {
		owner_key(dependency->bdev_name, key);
		if (strcmp(key, root) == 0)
			add_dependent(cascade, dependency);
	}
}

static void add_users_of_object(struct cascade *cascade, const struct object *object)
{
	char root[KEY_SIZE];

	if (object->handler->kind->provider) {
		if (has_remaining_sibling(key_root(object->key, root)))
			return;
		add_users_of_missing_bdevs(cascade, root);
	} else if (object_bdev_name(object)) {
		dependency_for_each_on_name(dependency, object_bdev_name(object))
			add_dependent(cascade, dependency);
	}
	for (const struct bdev *bdev = NULL; (bdev = owner_next_bdev(object, bdev));)
		add_users_of_bdev(cascade, bdev);
}

static void add_users_of_unsaved_bdev(struct cascade *cascade, const char *name)
{
	const struct bdev *bdev = bdev_find(name);
	char key[KEY_SIZE];

	owner_key(name, key);
	if (cascade->locks)
		json_object_set_new(cascade->locks, key, json_true());
	if (bdev)
		add_users_of_bdev(cascade, bdev);
	dependency_for_each_on_name(dependency, name)
		add_dependent(cascade, dependency);
}

void cascade_collect(const char *key, json_t *changes, json_t *locks)
{
	struct cascade cascade = { .objects = LIST_INITIALIZER(cascade.objects),
				   .bdevs = json_object(),
				   .locks = locks };

	if (strncmp(key, UNSAVED_BDEV_KEY, strlen(UNSAVED_BDEV_KEY)) == 0)
		add_users_of_unsaved_bdev(&cascade, key + strlen(UNSAVED_BDEV_KEY));
	add_object(&cascade, object_find(key));
	add_descendants(&cascade, key);
	list_for_each(struct object, object, &cascade.objects, cascade_link) {
		add_descendants(&cascade, object->key);
		add_users_of_object(&cascade, object);
	}
	json_decref(cascade.bdevs);
	for (struct object *object; (object = list_pop(&cascade.objects, struct object, cascade_link));) {
		if (changes)
			json_object_set_new(changes, object->key, json_null());
		if (locks)
			json_object_setn_new(locks, object->key, key_root_length(object->key), json_true());
	}
}
