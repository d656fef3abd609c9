/* Cascading deletion: which objects go with one that is deleted. */
#pragma once

#include <jansson.h>

/* With a name: the key of a bdev that has no object. */
#define UNSAVED_BDEV_KEY "unsaved bdev\t"

/*
 * Finds the objects at or below `key`, and all that depend on their bdevs, directly or through other bdevs.
 * Sets the key of each to null in `changes`, and adds the name of each lock that the deletion needs to
 * `locks`. Either may be NULL.
 */
void cascade_collect(const char *key, json_t *changes, json_t *locks);
