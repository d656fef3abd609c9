/* The configuration in memory: every object, active or not, as the call that creates it. */
#pragma once

#include "control/dependency.h"
#include "control/method.h"
#include "schema/key.h"

#define OBJECT_UNTRIED_CAUSE "it is being restored"

#define OBJECT_NAME_SIZE (KEY_SIZE + 16)

#define BDEV_KEY "bdev\t"

enum object_state {
	OBJECT_ACTIVE,
	OBJECT_PENDING, /* Saved, but not in effect. It is tried every second, and when a base appears. */
	OBJECT_WAITING, /* Saved ahead of its base, as its kind allows. It is tried when that appears. */
};

struct object {
	const char *key;
	struct list link;
	const struct handler *handler;
	/* The saved call, or NULL until it is saved. It is never edited, since the journal shares it. */
	json_t *entry;
	struct dependencies *dependencies;
	enum object_state state;
	bool is_in_doubt; /* It is not restored while state_is_in_doubt(). */
	bool is_deleting; /* Its deletion is being saved. */

	/* For restore.c. */
	bool is_restoring; /* A call is trying to restore it. */
	char *cause;
	uint64_t next_attempt;
	struct list ready_link; /* While it is queued for a restore because its base has appeared. */

	struct list cascade_link;
	struct hash_node by_key;
	struct hash_node by_root;
	struct hash_node by_parent;
	char storage[];
};

#define object_for_each(object, stage) list_for_each(struct object, object, objects_of(stage), link)

/* In the order of creation. */
const struct list *objects_of(enum stage stage);

/* The objects below a key, in the order of creation: all of them for a root, and otherwise the children. */
struct object *object_next_child(const char *key, const struct object *previous);

#define object_for_each_child(child, key)                                \
	for (struct object *child = object_next_child(key, NULL); child; \
	     child = object_next_child(key, child))

/* Returns NULL if there is no memory. */
struct object *object_add(const char *key, const struct handler *handler);
void object_remove(struct object *object);
void objects_clear(void);

void object_set_state(struct object *object, enum object_state state);

/* Takes over `dependencies`, and frees the earlier ones. */
void object_set_dependencies(struct object *object, struct dependencies *dependencies);

struct object *object_find(const char *key);
const json_t *object_params(const struct object *object);

/* The saved parameters of the object with this key, active or not; or NULL. */
const json_t *object_saved_params(const char *key);

/* NAME if its key is "bdev\tNAME", and otherwise NULL. */
const char *object_bdev_name(const struct object *object);

/* Whether it was saved by a method that this daemon lacks: a module's, or a later release's. */
static inline bool object_is_unknown(const struct object *object)
{
	return !object->handler->method;
}

/* By the first `length` bytes of the key. */
struct object *object_find_part(const char *key, size_t length);

/* Copies the root, and returns `root`. */
const char *key_root(const char *key, char root[KEY_SIZE]);

/* *length is that of the parent's key, or 0 if the object needs no parent. */
struct object *object_find_parent(const struct object_kind *kind, const char *key, size_t *length);

/* For messages: "subsystem NQN, namespace 1". Returns `name`. */
const char *key_describe(const char *key, char name[OBJECT_NAME_SIZE]);

/* These set `error` and return its code. The first is about the first `length` bytes of the key. */
int object_report_missing(const char *key, size_t length, struct error *error);
int object_report_pending(const struct object *object, struct error *error);
