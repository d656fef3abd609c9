/* An index from a bdev to the objects that depend on it, such as a namespace, a rate limit or another bdev.
 */
#pragma once

#include "bdev/bdev.h"
#include "control/method.h"
#include "util/hash.h"

struct object;

struct dependency {
	struct object *object;
	const char *bdev_name; /* As it is saved: a name, or a UUID. */
	bool is_optional;      /* The object had claimed the bdev, but may be able to start without it. */

	struct hash_node by_bdev;
	struct list missing_link;
	char uuid[UUID_TEXT_SIZE];
};

/* Those of one object. */
struct dependencies {
	json_t *entry; /* It holds the names. */
	size_t count;
	struct dependency items[];
};

/* Follows the bdev registry from now on. */
void dependencies_init(void);

/* The names of the bdevs that a call with these parameters requires, and then NULL. */
const char *dependency_base_name(const struct object_kind *kind, const json_t *params, size_t index);

/* Reads them from a saved entry. *result is NULL if there are none. Returns 0 or -ENOMEM. */
int dependencies_new(const struct object_kind *kind, json_t *entry, struct dependencies **result);

/* Whether they name the same bdevs. Either may be NULL. */
bool dependencies_equal(const struct dependencies *a, const struct dependencies *b);

/* Adds them to the index, which cannot fail. Both functions accept NULL. */
void dependencies_link(struct dependencies *dependencies, struct object *object);
void dependencies_free(struct dependencies *dependencies);

/* The dependencies on a name, or on a bdev by its name or its UUID. `previous` is NULL for the first. */
struct dependency *dependency_next_on_name(const char *bdev_name, const struct dependency *previous);
struct dependency *dependency_next_on_bdev(const struct bdev *bdev, const struct dependency *previous);

#define dependency_for_each_on_name(dependency, name)                                         \
	for (struct dependency *dependency = dependency_next_on_name(name, NULL); dependency; \
	     dependency = dependency_next_on_name(name, dependency))
#define dependency_for_each_on_bdev(dependency, bdev)                                         \
	for (struct dependency *dependency = dependency_next_on_bdev(bdev, NULL); dependency; \
	     dependency = dependency_next_on_bdev(bdev, dependency))

/* The dependencies whose bdev is not registered, linked by `missing_link`. */
const struct list *dependencies_missing(void);
