/* The parser cannot be told of a failed allocation, so the allocator jumps out of it and frees its blocks. */
#include "schema/json_memory.h"

#include <errno.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "util/macros.h"

#define FIRST_CAPACITY 128

static atomic_uint failures;

static __thread struct {
	jmp_buf *way_out; /* While this thread parses. */
	void **blocks;
	size_t count;
	size_t capacity;
	void *released; /* Each of these begins with a pointer to the next. */
} parser;

static bool make_room(void)
{
	if (parser.count < parser.capacity)
		return true;

	size_t capacity = parser.capacity ? 2 * parser.capacity : FIRST_CAPACITY;
	void **larger = reallocarray(parser.blocks, capacity, sizeof(*larger));

	if (!larger)
		return false;
	parser.blocks = larger;
	parser.capacity = capacity;
	return true;
}

static void *allocate(size_t size)
{
	void *block = !parser.way_out || make_room() ? malloc(MAX(size, sizeof(void *))) : NULL;

	if (!block)
		failures++;
	if (parser.way_out && !block)
		longjmp(*parser.way_out, 1);
	if (parser.way_out)
		parser.blocks[parser.count++] = block;
	return block;
}

/* Finding a block's entry would take a search. So it is put aside, and freed at the end. */
static void release(void *block)
{
	if (!parser.way_out) {
		free(block);
	} else if (block) {
		*(void **)block = parser.released;
		parser.released = block;
	}
}

void json_memory_watch(void)
{
	json_set_alloc_funcs(allocate, release);
}

unsigned int json_memory_failures(void)
{
	return failures;
}

int json_memory_parse(const char *text, size_t length, size_t flags, json_t **value, json_error_t *syntax)
{
	jmp_buf way_out;
	int result;

	*value = NULL;
	parser.way_out = &way_out;
	if (setjmp(way_out) == 0) {
		*value = json_loadb(text, length, flags, syntax);
		result = *value ? 0 : -EINVAL;
		for (void *block; (block = parser.released); free(block))
			parser.released = *(void **)block;
	} else {
		while (parser.count > 0)
			free(parser.blocks[--parser.count]);
		result = -ENOMEM;
	}
	free(parser.blocks);
	memset(&parser, 0, sizeof(parser));
	return result;
}

char *json_memory_print(const json_t *value)
{
	size_t length = json_dumpb(value, NULL, 0, JSON_COMPACT);
	char *text = length ? malloc(length + 1) : NULL;

	if (text && json_dumpb(value, text, length, JSON_COMPACT) == length) {
		text[length] = '\0';
		return text;
	}
	failures++;
	free(text);
	return NULL;
}
