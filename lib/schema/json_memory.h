/*
 * jansson when memory runs out. Its builders leave parts out, its parser drops bytes or aborts, and its
 * printer skips keys. So a program counts the failures, and parses and prints only through this.
 */
#pragma once

#include <jansson.h>

/* Before these functions are used. A program that does not call it gets jansson's own behaviour. */
void json_memory_watch(void);

/* Counts this thread's failed allocations. Whatever it has built while the count stood still is whole. */
unsigned int json_memory_failures(void);

/* Returns 0, -ENOMEM, or -EINVAL with `syntax` filled in. `syntax` may be NULL. */
int json_memory_parse(const char *text, size_t length, size_t flags, json_t **value, json_error_t *syntax);

/* The compact text, for free(); or NULL. */
char *json_memory_print(const json_t *value);
