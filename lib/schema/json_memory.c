/*
 * jansson's parser checks every allocation but one: the growth of the buffer that holds the current token. If
 * that fails, it drops a byte, and then misreads the token, aborts, or overruns the buffer. So a parse takes
 * a spare block first, which is large enough for any token. The first allocation that fails gets that block,
 * and the input ends there. No token can then grow again, and the result is thrown away.
 */
#include "schema/json_memory.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

struct input {
	const char *next;
	const char *end;
	unsigned int failures; /* When the parse began. */
};

static __thread unsigned int failures;
static __thread void *spare;
static __thread size_t spare_size;

static void *allocate(size_t size)
{
	void *block = malloc(size);

	if (block)
		return block;
	failures++;
	if (size <= spare_size) {
		block = spare;
		spare = NULL;
	}
	return block;
}

void json_memory_watch(void)
{
	json_set_alloc_funcs(allocate, free);
}

unsigned int json_memory_failures(void)
{
	return failures;
}

/* One byte at a time, because the parser would go on through whatever it has been given. */
static size_t read_input(void *buffer, size_t size, void *context)
{
	struct input *input = context;

	if (input->next == input->end || input->failures != failures)
		return 0;
	*(char *)buffer = *input->next++;
	return 1;
}

/* jansson's words for this one name a flag of its own. */
static void reword(json_error_t *syntax)
{
	if (json_error_code(syntax) == json_error_null_character)
		snprintf(syntax->text, sizeof(syntax->text) - 1, "a string has \\u0000; remove it");
}

int json_memory_parse(const char *text, size_t length, size_t flags, json_t **value, json_error_t *syntax)
{
	struct input input = { text, text + length, failures };

	*value = NULL;
	spare_size = 2 * (length + 1); /* The token's buffer doubles when it is full. */
	spare = allocate(spare_size);
	if (spare)
		*value = json_load_callback(read_input, &input, flags, syntax);
	free(spare);
	spare = NULL;
	if (!*value && syntax && input.failures == failures)
		reword(syntax);
	if (input.failures == failures)
		return *value ? 0 : -EINVAL;
	json_decref(*value);
	*value = NULL;
	return -ENOMEM;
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
