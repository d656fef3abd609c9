/* UUIDs as values, on libuuid. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define UUID_TEXT_SIZE 37

struct uuid {
	uint8_t bytes[16];
};

struct uuid uuid_random(void);

/* The same bytes always give the same UUID (version 5), in every release. */
struct uuid uuid_derive(const void *name, size_t length);

/*
 * For storage that has other data than hosts know. The UUID itself tells so (version 8), wherever it is saved
 * or given. Its other bits are those of `uuid`.
 */
struct uuid uuid_mark_renewed(struct uuid uuid);
bool uuid_is_renewed(const struct uuid *uuid);

bool uuid_from_text(struct uuid *uuid, const char *text);
void uuid_to_text(const struct uuid *uuid, char text[UUID_TEXT_SIZE]);
bool uuid_is_zero(const struct uuid *uuid);
bool uuid_equal(const struct uuid *a, const struct uuid *b);
