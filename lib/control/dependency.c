/* Dependencies are hashed by the bdev's name or UUID. Those whose bdev is missing are also on a list. */
#include "control/dependency.h"

#include <assert.h>
#include <stdlib.h>

static struct hash_table by_bdev;
static struct list missing = LIST_INITIALIZER(missing);

/* A UUID has several spellings, and the index uses one of them. */
static const char *index_key(const char *bdev_name, char text[UUID_TEXT_SIZE])
{
	struct uuid uuid;

	if (!uuid_from_text(&uuid, bdev_name))
		return bdev_name;
	uuid_to_text(&uuid, text);
	return text;
}

struct dependency *dependency_next_on_name(const char *bdev_name, const struct dependency *previous)
{
	char text[UUID_TEXT_SIZE];
	struct hash_node *node = previous ? hash_find_next(&by_bdev, &previous->by_bdev)
					  : hash_find_string(&by_bdev, index_key(bdev_name, text));

	return hash_entry(node, struct dependency, by_bdev);
}

struct dependency *dependency_next_on_bdev(const struct bdev *bdev, const struct dependency *previous)
{
	struct dependency *next = dependency_next_on_name(bdev->name, previous);
	char uuid[UUID_TEXT_SIZE];

	if (next)
		return next;
	uuid_to_text(&bdev->uuid, uuid);
	return previous && strcmp(previous->by_bdev.key, uuid) == 0 ? NULL
								    : dependency_next_on_name(uuid, NULL);
}

const struct list *dependencies_missing(void)
{
	return &missing;
}

static void update_missing(struct dependency *dependency)
{
	list_remove_if_linked(&dependency->missing_link);
	if (!bdev_find(dependency->bdev_name))
		list_append(&missing, &dependency->missing_link);
}

static void on_bdev_added_or_removed(struct bdev *bdev)
{
	dependency_for_each_on_bdev(dependency, bdev)
		update_missing(dependency);
}

void dependencies_init(void)
{
	static struct bdev_notifier notifier = { .added = on_bdev_added_or_removed,
						 .removed = on_bdev_added_or_removed };

	bdev_register_notifier(&notifier);
}

const char *dependency_base_name(const struct object_kind *kind, const json_t *params, size_t index)
{
	const json_t *bases = kind->bases ? kind->bases(params) : NULL;

	if (json_is_array(bases))
		return json_string_value(json_array_get(bases, index));
	return index == 0 ? json_string_value(bases) : NULL;
}

int dependencies_new(const struct object_kind *kind, json_t *entry, struct dependencies **result)
{
	const json_t *params = json_object_get(entry, "params");
	const json_t *claimed = json_object_get(entry, "claimed");
	size_t required = 0;
	size_t optional = 0;

	while (dependency_base_name(kind, params, required))
		required++;
	while (json_is_string(json_array_get(claimed, optional)))
		optional++;
	*result = NULL;
	if (required + optional == 0)
		return 0;

	struct dependencies *dependencies =
		calloc(1, sizeof(*dependencies) + (required + optional) * sizeof(dependencies->items[0]));

	if (!dependencies)
		return -ENOMEM;
	dependencies->entry = json_incref(entry);
	dependencies->count = required + optional;
	for (size_t i = 0; i < required; i++)
		dependencies->items[i].bdev_name = dependency_base_name(kind, params, i);
	for (size_t i = 0; i < optional; i++) {
		dependencies->items[required + i].bdev_name = json_string_value(json_array_get(claimed, i));
		dependencies->items[required + i].is_optional = true;
	}
	*result = dependencies;
	return 0;
}

bool dependencies_equal(const struct dependencies *a, const struct dependencies *b)
{
	if (!a || !b || a->count != b->count)
		return a == b;
	for (size_t i = 0; i < a->count; i++) {
		if (strcmp(a->items[i].bdev_name, b->items[i].bdev_name) != 0 ||
		    a->items[i].is_optional != b->items[i].is_optional)
			return false;
	}
	return true;
}

void dependencies_link(struct dependencies *dependencies, struct object *object)
{
	for (size_t i = 0; dependencies && i < dependencies->count; i++) {
		struct dependency *dependency = &dependencies->items[i];

		assert(!dependency->object);
		dependency->object = object;
		hash_add_string(&by_bdev, &dependency->by_bdev,
				index_key(dependency->bdev_name, dependency->uuid));
		update_missing(dependency);
	}
}

void dependencies_free(struct dependencies *dependencies)
{
	if (!dependencies)
		return;
	for (size_t i = 0; i < dependencies->count; i++) {
		struct dependency *dependency = &dependencies->items[i];

		if (dependency->object)
			hash_remove(&by_bdev, &dependency->by_bdev);
		list_remove_if_linked(&dependency->missing_link);
	}
	json_decref(dependencies->entry);
	free(dependencies);
}
