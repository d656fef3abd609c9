/* What the harnesses share: libFuzzer's entry point, properties, and reading an input piece by piece. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/error.h"

/* Each harness defines it. It returns 0, and aborts at a fault. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define require(condition) ((condition) ? (void)0 : property_broken(__FILE__, __LINE__, #condition))

static inline _Noreturn void property_broken(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: this does not hold: %s\n", file, line, condition);
	abort();
}

/* A refusal has its code in `error`, and says something. Returns whether the call succeeded. */
static inline bool succeeded(int result, const struct error *error)
{
	require(result == 0 || (result < 0 && error->code == result && error->message[0] != '\0'));
	return result == 0;
}

/* What is left of an input. Past its end there are zeros, so that every input means something. */
struct input {
	const uint8_t *data;
	size_t size;
};

/* The next `size` bytes, or fewer at the end. */
static inline struct input take_part(struct input *input, size_t size)
{
	struct input part = { input->data, MIN(size, input->size) };

	input->data += part.size;
	input->size -= part.size;
	return part;
}

static inline void take_bytes(struct input *input, void *bytes, size_t size)
{
	struct input part = take_part(input, size);

	memcpy(bytes, part.data, part.size);
	memset((uint8_t *)bytes + part.size, 0, size - part.size);
}

/* Of `size` bytes, little-endian. */
static inline uint64_t take_number(struct input *input, size_t size)
{
	struct input part = take_part(input, size);
	uint64_t number = 0;

	for (size_t i = 0; i < part.size; i++)
		number |= (uint64_t)part.data[i] << 8 * i;
	return number;
}

static inline uint8_t take_byte(struct input *input)
{
	return (uint8_t)take_number(input, 1);
}

/* Up to a zero byte. The caller frees it; its block ends with it, so ASan sees a read past the end. */
static inline char *take_text(struct input *input)
{
	char *text = strndup((const char *)input->data, input->size);

	require(text);
	take_part(input, strlen(text) + 1);
	return text;
}

/* Overwrites a few bytes of a valid message: each edit is an offset and a mask to flip. */
static inline void take_edits(struct input *input, unsigned int count, void *message, size_t size)
{
	while (count-- > 0 && size > 0) {
		size_t offset = take_number(input, 2) % size;

		((uint8_t *)message)[offset] ^= take_byte(input);
	}
}
