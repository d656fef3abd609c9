/* Counts brackets to find a value's end. jansson does the parsing. */
#include "rpc/frame.h"

#include <errno.h>
#include <string.h>

#include "schema/json_memory.h"
#include "schema/words.h"

/* Up to this size an unfinished value is parsed too, so that a mistake is not answered with silence. */
#define EARLY_PARSE_LIMIT (4 * KIB)

static int syntax_error(const json_error_t *syntax, struct error *error)
{
	return error_set(error, -EINVAL, "line %d, column %d: %s", syntax->line, syntax->column,
			 syntax->text);
}

static int check_unfinished(const char *bytes, size_t length, struct error *error)
{
	json_error_t syntax;

	/* The last bytes may be part of a character. */
	while (length > 0 && (bytes[length - 1] & 0x80))
		length--;
	if (length > EARLY_PARSE_LIMIT)
		return 0;

	json_t *value;
	bool is_wrong = json_memory_parse(bytes, length, 0, &value, &syntax) == -EINVAL &&
			(size_t)syntax.position < length;

	json_decref(value);
	return is_wrong ? syntax_error(&syntax, error) : 0;
}

static void scan(struct frame *frame, char byte)
{
	if (frame->escaped)
		frame->escaped = false;
	else if (byte == '"')
		frame->in_string = !frame->in_string;
	else if (frame->in_string)
		frame->escaped = byte == '\\';
	else if (byte == '{' || byte == '[')
		frame->depth++;
	else if (byte == '}' || byte == ']')
		frame->depth--;
}

static ssize_t skip_between(const char *bytes, size_t length, struct error *error)
{
	if (bytes[0] && strchr(" \t\r\n", bytes[0]))
		return 1;
	if (bytes[0] == '\xef' && (length < 3 || words_bom_length(bytes, length)))
		return (ssize_t)words_bom_length(bytes, length);
	return error_set(error, -EINVAL, "a request must be a JSON object, or an array of them");
}

ssize_t frame_next(struct frame *frame, const char *bytes, size_t length, json_t **value, struct error *error)
{
	json_error_t syntax;

	*value = NULL;
	if (length == frame->scanned)
		return 0;
	if (bytes[0] != '{' && bytes[0] != '[')
		return skip_between(bytes, length, error);
	do {
		if (frame->scanned == RPC_MAX_REQUEST)
			return error_set(error, -EMSGSIZE, "a request may have at most %lu bytes",
					 RPC_MAX_REQUEST);
		if (frame->scanned == length)
			return check_unfinished(bytes, length, error);
		/* jansson would skip one that follows a number or a word. */
		if (bytes[frame->scanned] == '\0')
			return error_set(error, -EINVAL, "byte %zu of the request is zero",
					 frame->scanned + 1);
		scan(frame, bytes[frame->scanned++]);
		if (frame->depth > RPC_MAX_DEPTH)
			return error_set(error, -EMSGSIZE, "a request may nest at most %d levels deep",
					 RPC_MAX_DEPTH);
	} while (frame->depth > 0);

	size_t size = frame->scanned;

	frame->scanned = 0;
	if (json_memory_parse(bytes, size, JSON_REJECT_DUPLICATES, value, &syntax) == -ENOMEM)
		return error_set_errno(error, -ENOMEM, "cannot read the request");
	return *value ? (ssize_t)size : syntax_error(&syntax, error);
}

int frame_only(const char *bytes, size_t length, json_t **value, struct error *error)
{
	ssize_t size = 0;

	*value = NULL;
	for (size_t used = 0; used < length && size >= 0; used += (size_t)size) {
		struct frame frame = { 0 };
		json_t *next;

		size = frame_next(&frame, bytes + used, length - used, &next, error);
		if (size == 0)
			size = error_set(error, -EINVAL, "the body ends inside a request");
		if (next && *value) {
			json_decref(next);
			size = error_set(error, -EINVAL,
					 "the body holds several requests; put them in an array");
		} else if (next) {
			*value = next;
		}
	}
	if (size >= 0)
		return *value ? 0 : error_set(error, -EINVAL, "the body holds no request");
	json_decref(*value);
	*value = NULL;
	return (int)size;
}
