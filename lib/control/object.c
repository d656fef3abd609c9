/* Objects are hashed by their key, their root and their parent, and are on one list for each stage. */
#include "control/object.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static struct hash_table by_key;
static struct hash_table by_root;   /* Without the roots themselves. */
static struct hash_table by_parent; /* Without those whose parent is a root. */
static struct list stages[STAGES];

static struct list *stage_list(enum stage stage)
{
	if (!list_is_linked(&stages[stage]))
		list_init(&stages[stage]);
	return &stages[stage];
}

const struct list *objects_of(enum stage stage)
{
	return stage_list(stage);
}

struct object *object_add(const char *key, const struct handler *handler)
{
	assert(!object_find(key));

	size_t size = strlen(key) + 1;
	struct object *object = calloc(1, sizeof(*object) + size);

	if (!object)
		return NULL;
	object->key = memcpy(object->storage, key, size);
	object->handler = handler;
	hash_add_string(&by_key, &object->by_key, object->key);
	if (key[key_root_length(key)])
		hash_add(&by_root, &object->by_root, object->key, key_root_length(key));
	if (key_parent_length(key) > key_root_length(key))
		hash_add(&by_parent, &object->by_parent, object->key, key_parent_length(key));
	list_append(stage_list(handler->kind->stage), &object->link);
	return object;
}

void object_remove(struct object *object)
{
	assert(!list_is_linked(&object->cascade_link));
	hash_remove(&by_key, &object->by_key);
	if (object->by_root.key)
		hash_remove(&by_root, &object->by_root);
	if (object->by_parent.key)
		hash_remove(&by_parent, &object->by_parent);
	list_remove_if_linked(&object->ready_link);
	dependencies_free(object->dependencies);
	list_remove(&object->link);
	json_decref(object->entry);
	free(object->cause);
	free(object);
}

void objects_clear(void)
{
	for (enum stage stage = 0; stage < STAGES; stage++) {
		list_for_each_safe(struct object, object, stage_list(stage), link)
			object_remove(object);
	}
}

void object_set_state(struct object *object, enum object_state state)
{
	/* Only a call makes an object active, and the object is pending while that call runs. */
	assert(state != OBJECT_ACTIVE || object->state != OBJECT_WAITING);
	assert(state != OBJECT_WAITING || (object->entry && object->handler->kind->waits_for_bases));
	object->state = state;
}

void object_set_dependencies(struct object *object, struct dependencies *dependencies)
{
	/* Objects get a bdev in the order of the index, which must stay the order of the next start. */
	if (dependencies_equal(object->dependencies, dependencies)) {
		dependencies_free(dependencies);
		return;
	}
	dependencies_free(object->dependencies);
	object->dependencies = dependencies;
	dependencies_link(dependencies, object);
}

struct object *object_find(const char *key)
{
	return object_find_part(key, strlen(key));
}

struct object *object_find_part(const char *key, size_t length)
{
	return hash_entry(hash_find(&by_key, key, length), struct object, by_key);
}

struct object *object_next_child(const char *key, const struct object *previous)
{
	struct hash_node *node;

	if (key[key_root_length(key)] == '\0') {
		node = previous ? hash_find_next(&by_root, &previous->by_root)
				: hash_find_string(&by_root, key);
		return hash_entry(node, struct object, by_root);
	}
	node = previous ? hash_find_next(&by_parent, &previous->by_parent)
			: hash_find_string(&by_parent, key);
	return hash_entry(node, struct object, by_parent);
}

const json_t *object_params(const struct object *object)
{
	return object ? json_object_get(object->entry, "params") : NULL;
}

const char *object_bdev_name(const struct object *object)
{
	return strncmp(object->key, BDEV_KEY, strlen(BDEV_KEY)) == 0 ? object->key + strlen(BDEV_KEY) : NULL;
}

const json_t *object_saved_params(const char *key)
{
	return object_params(object_find(key));
}

const char *key_root(const char *key, char root[KEY_SIZE])
{
	snprintf(root, KEY_SIZE, "%.*s", (int)key_root_length(key), key);
	return root;
}

const char *key_describe(const char *key, char name[OBJECT_NAME_SIZE])
{
	size_t used = 0;
	unsigned int tabs = 0;

	for (size_t i = 0; key[i] && used < OBJECT_NAME_SIZE - 2; i++) {
		if (key[i] == '\t' && ++tabs % 2 == 0)
			name[used++] = ',';
		name[used++] = key[i] == '\t' ? ' ' : key[i];
	}
	name[used] = '\0';
	return name;
}

int object_report_missing(const char *key, size_t length, struct error *error)
{
	size_t root = key_root_length(key);
	bool lacks_root = length == root || !object_find_part(key, root);
	char missing[KEY_SIZE];
	char name[OBJECT_NAME_SIZE];

	snprintf(missing, sizeof(missing), "%.*s", (int)(lacks_root ? root : length), key);
	return error_set(error, lacks_root ? -ENODEV : -ENOENT, "%s does not exist",
			 key_describe(missing, name));
}

int object_report_pending(const struct object *object, struct error *error)
{
	char name[OBJECT_NAME_SIZE];

	return error_set(error, -EAGAIN, "%s is pending: %s", key_describe(object->key, name),
			 object->cause ? object->cause : OBJECT_UNTRIED_CAUSE);
}

struct object *object_find_parent(const struct object_kind *kind, const char *key, size_t *length)
{
	*length = kind->has_no_parent ? 0 : key_parent_length(key);
	return *length ? object_find_part(key, *length) : NULL;
}
