/* The configuration in memory: every object, live or pending, as the call that makes it. */
#pragma once

#include "control/method.h"

#define OBJECT_NAME_SIZE (KEY_SIZE + 16)

struct object {
	const char *key;
	struct list link;
	const struct handler *handler;
	/* {"method", "params"}. Never edited, since the journal shares it. NULL until saved. */
	json_t *entry;

	bool is_pending;   /* Saved, but not in effect. */
	bool is_restoring; /* A call is trying. */
	bool is_held;	   /* Something below it is pending. */
	char *cause;
	uint64_t next_attempt;
	char storage[];
};

#define object_for_each(object, stage) list_for_each(struct object, object, objects_of(stage), link)

/* In the order of creation. */
const struct list *objects_of(enum stage stage);

/* Returns NULL if there is no memory. */
struct object *object_add(const char *key, const struct handler *handler);
void object_remove(struct object *object);
void objects_clear(void);

struct object *object_find(const char *key);
const json_t *object_params(const struct object *object);

/* Whether it was saved by a method that this daemon lacks: a module's, or a later release's. */
static inline bool object_is_unknown(const struct object *object)
{
	return !object->handler->method;
}

/* The lengths of the first pair of a key, and of all but the last pair, which may be 0. */
size_t key_root_length(const char *key);
size_t key_parent_length(const char *key);
struct object *object_find_part(const char *key, size_t length);

/* For messages: "subsystem NQN, namespace 1". Returns `name`. */
const char *key_describe(const char *key, char name[OBJECT_NAME_SIZE]);

/* The object that makes this bdev, or NULL. Those that `doomed` has as keys do not count. */
struct object *object_providing(const char *bdev_name, const json_t *doomed);

/* Sets to null, in `doomed`, the key of each object that is at or below `key`, or stands on one of those. */
void objects_doom(const char *key, json_t *doomed);
