/* Objects in a tree by key, and in a list per stage. */
#include "control/object.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BDEV_KEY "bdev\t"

static void *tree;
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

static int compare_objects(const void *a, const void *b)
{
	return strcmp(((const struct object *)a)->key, ((const struct object *)b)->key);
}

struct object *object_add(const char *key, const struct handler *handler)
{
	size_t size = strlen(key) + 1;
	struct object *object = calloc(1, sizeof(*object) + size);

	if (!object)
		return NULL;
	object->key = memcpy(object->storage, key, size);
	object->handler = handler;
	if (!tsearch(object, &tree, compare_objects)) {
		free(object);
		return NULL;
	}
	list_append(stage_list(handler->kind->stage), &object->link);
	return object;
}

void object_remove(struct object *object)
{
	tdelete(object, &tree, compare_objects);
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

struct object *object_find(const char *key)
{
	struct object **found = tfind(&(struct object){ .key = key }, &tree, compare_objects);

	return found ? *found : NULL;
}

struct object *object_find_part(const char *key, size_t length)
{
	char part[KEY_SIZE];

	snprintf(part, sizeof(part), "%.*s", (int)length, key);
	return object_find(part);
}

const json_t *object_params(const struct object *object)
{
	return object ? json_object_get(object->entry, "params") : NULL;
}

const json_t *control_saved(const char *key)
{
	return object_params(object_find(key));
}

size_t key_root_length(const char *key)
{
	size_t noun = strcspn(key, "\t");

	return key[noun] ? noun + 1 + strcspn(key + noun + 1, "\t") : noun;
}

size_t key_parent_length(const char *key)
{
	const char *name = strrchr(key, '\t');
	const char *noun = name ? memrchr(key, '\t', (size_t)(name - key)) : NULL;

	return noun ? (size_t)(noun - key) : 0;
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

static bool provides(const struct object *object, const char *bdev_name)
{
	const struct kind *kind = object->handler->kind;

	if (kind->provides_bdev)
		return object->entry && kind->provides_bdev(object_params(object), bdev_name);
	return strncmp(object->key, BDEV_KEY, strlen(BDEV_KEY)) == 0 &&
	       strcmp(object->key + strlen(BDEV_KEY), bdev_name) == 0;
}

struct object *object_providing(const char *bdev_name, const json_t *doomed)
{
	char key[KEY_SIZE];

	snprintf(key, sizeof(key), BDEV_KEY "%s", bdev_name);

	struct object *found = object_find(key);

	if (found)
		return json_object_get(doomed, key) ? NULL : found;
	object_for_each(object, STAGE_BDEV) {
		if (!provides(object, bdev_name) || json_object_get(doomed, object->key))
			continue;
		if (!found || found->is_pending)
			found = object;
	}
	return found;
}

static void doom_dependents(const struct object *provider, json_t *doomed)
{
	for (enum stage stage = STAGE_BDEV; stage < STAGES; stage++) {
		object_for_each(object, stage) {
			const struct kind *kind = object->handler->kind;
			const char *base = kind->needs_bdev ? kind->needs_bdev(object_params(object)) : NULL;

			if (base && provides(provider, base) && !json_object_get(doomed, object->key) &&
			    !object_providing(base, doomed))
				objects_doom(object->key, doomed);
		}
	}
}

void objects_doom(const char *key, json_t *doomed)
{
	size_t length = strlen(key);

	for (enum stage stage = 0; stage < STAGES; stage++) {
		object_for_each(object, stage) {
			if (strncmp(object->key, key, length) != 0 ||
			    (object->key[length] != '\0' && object->key[length] != '\t'))
				continue;
			if (json_object_set_new(doomed, object->key, json_null()) == 0 && stage == STAGE_BDEV)
				doom_dependents(object, doomed);
		}
	}
}
