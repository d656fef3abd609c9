/* Finding JSON values in a stream that has no delimiters, within limits. */
#pragma once

#include <stdbool.h>

#include <jansson.h>

#include "util/error.h"

#define RPC_MAX_REQUEST (1 * MIB)
#define RPC_MAX_DEPTH 32

/* All zero is the start of a stream. */
struct frame {
	size_t scanned;
	unsigned int depth;
	bool in_string;
	bool escaped;
};

/*
 * Looks at the bytes that are not consumed yet. Returns how many to consume, with *value a new reference if
 * they were more than white space; 0 if it needs more; or a negative errno, after which the stream is lost.
 */
ssize_t frame_next(struct frame *frame, const char *bytes, size_t length, json_t **value,
		   struct error *error);

/* For bytes that must hold one value, and nothing else but white space. Returns 0 or a negative errno. */
int frame_only(const char *bytes, size_t length, json_t **value, struct error *error);
