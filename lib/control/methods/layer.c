/*
 * The configurations that SPDK saves list layers before their bases, so one whose base is missing is no
 * error: it waits, and is made the moment that the base is.
 */
#include "control/methods/layer.h"

#include <stdlib.h>

#include "bdev/stack.h"
#include "control/object.h"
#include "util/log.h"
#include "util/text.h"

struct waiter {
	struct list link;
	const struct layer_kind *kind;
	json_t *params;
	char key[KEY_SIZE];
};

static struct list waiters = LIST_INITIALIZER(waiters);

static const char *base_param(const json_t *params)
{
	if (json_object_get(params, "base_bdev_name"))
		return "base_bdev_name";
	return json_object_get(params, "base_name") ? "base_name" : "base_bdev";
}

const char *layer_base_name(const json_t *params)
{
	return param_string(params, base_param(params));
}

const char *layer_needs_base(const json_t *saved)
{
	return layer_base_name(saved) && object_providing(layer_base_name(saved), NULL)
		       ? layer_base_name(saved)
		       : NULL;
}

/* Waiting for a base */

static struct waiter *find_waiter(const char *key)
{
	list_for_each(struct waiter, waiter, &waiters, link) {
		if (strcmp(waiter->key, key) == 0)
			return waiter;
	}
	return NULL;
}

static void free_waiter(struct waiter *waiter)
{
	list_remove_if_linked(&waiter->link);
	json_decref(waiter->params);
	free(waiter);
}

static void base_arrived(struct bdev *base)
{
	struct list due;
	struct error error;

	/* Each creation comes back here, and may take other waiters. */
	list_init(&due);
	list_for_each_safe(struct waiter, waiter, &waiters, link) {
		if (bdev_find(layer_base_name(waiter->params)) != base)
			continue;
		list_remove(&waiter->link);
		list_append(&due, &waiter->link);
	}
	for (struct waiter *waiter; (waiter = list_pop(&due, struct waiter, link));) {
		/* It is forgotten when a base that itself only waits is deleted. */
		if (object_find(waiter->key) && waiter->kind->create(base, waiter->params, &error) < 0)
			log_error("cannot make what waited for bdev '%s': %s", base->name, error.message);
		free_waiter(waiter);
	}
}

static int wait_for_base(struct call *call, const struct layer_kind *kind)
{
	struct waiter *waiter = calloc(1, sizeof(*waiter));

	if (!waiter)
		return error_set_errno(&call->error, -ENOMEM, "%s", call->method->name);
	waiter->kind = kind;
	waiter->params = json_incref(call->params);
	text_copy(waiter->key, sizeof(waiter->key), call->key);
	list_append(&waiters, &waiter->link);
	bdev_watch_arrivals(base_arrived);
	log_warning("%s waits for bdev '%s', which does not exist yet", call->method->name,
		    layer_base_name(call->params));
	return 0;
}

void layer_stop_waiting(const char *key)
{
	struct waiter *waiter = find_waiter(key);

	if (waiter)
		free_waiter(waiter);
}

void layer_update_waiting(const struct call *call)
{
	struct waiter *waiter = find_waiter(call->key);

	if (waiter) {
		json_decref(waiter->params);
		waiter->params = json_incref(call->saved);
	}
}

/* Creating and deleting */

int layer_check(struct call *call)
{
	char name[OBJECT_NAME_SIZE];
	struct uuid uuid;

	if (call->exists && find_waiter(call->key))
		return error_set(&call->error, -EEXIST, "%s already waits for its base",
				 key_describe(call->key, name));
	if (strncmp(call->key, "bdev\t", strlen("bdev\t")) == 0) {
		if (bdev_check_name(layer_name_in_key(call), &call->error) < 0)
			return call->error.code;
		if (strcmp(layer_name_in_key(call), layer_base_name(call->params)) == 0)
			return error_set(&call->error, -EINVAL, "bdev '%s' cannot be its own base",
					 layer_name_in_key(call));
	}
	return param_uuid(call->params, "uuid", &uuid, &call->error);
}

int layer_create(struct call *call)
{
	const struct layer_kind *kind = container_of(call->handler->kind, struct layer_kind, kind);
	struct bdev *base = bdev_find(layer_base_name(call->params));

	layer_stop_waiting(call->key);
	return base ? kind->create(base, call->params, &call->error) : wait_for_base(call, kind);
}

struct bdev *layer_find(const char *name, const char *module)
{
	struct bdev *bdev = bdev_find(name);

	return bdev && bdev_layer_of(bdev, module) ? bdev : NULL;
}

int layer_destroy(struct call *call, const char *module)
{
	struct bdev *bdev = layer_find(layer_name_in_key(call), module);

	layer_stop_waiting(call->key);
	if (!bdev)
		return 0;
	bdev_delete(bdev, call_done, call);
	return CALL_LATER;
}
