/* SPDK's JSON configuration: {"subsystems": [{"subsystem": name, "config": [{"method", "params"}]}]}. */
#include "schema/config.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "schema/ini.h"
#include "schema/json_memory.h"
#include "schema/words.h"

#define SPACE " \t\r\n"
#define WHERE_SIZE (PATH_MAX + 64)

static const char *name_of(const char *path)
{
	return strcmp(path, "-") == 0 ? "standard input" : path;
}

/* Pipes have no size to ask for. Returns the length, or a negative errno. */
static ssize_t read_all(FILE *file, char **text)
{
	size_t length = 0;

	for (size_t size = 64 * KIB;; size *= 2) {
		char *larger = realloc(*text, size + 2);

		if (!larger)
			return -ENOMEM;
		*text = larger;
		length += fread(larger + length, 1, size + 1 - length, file);
		larger[length] = '\0';
		if (ferror(file))
			return errno ? -errno : -EIO;
		if (length <= size)
			return (ssize_t)length;
		if (size >= CONFIG_MAX_SIZE)
			return -EFBIG;
	}
}

/* Otherwise a comment would swallow the lines after it. */
static void mend_line_ends(char *text)
{
	for (; (text = strchr(text, '\r')); text++) {
		if (text[1] != '\n')
			*text = '\n';
	}
}

int config_read_text(const char *path, char **text, struct error *error)
{
	FILE *file = strcmp(path, "-") == 0 ? stdin : fopen(path, "re");
	char *buffer = NULL;

	*text = NULL;
	if (!file)
		return error_set_errno(error, -errno, "cannot open %s", path);

	ssize_t length = read_all(file, &buffer);

	if (file != stdin)
		fclose(file);
	if (length >= 0 && !memchr(buffer, '\0', (size_t)length)) {
		size_t mark = words_bom_length(buffer, (size_t)length);

		*text = memmove(buffer, buffer + mark, (size_t)length - mark + 1);
		mend_line_ends(*text);
		return 0;
	}
	free(buffer);
	if (length == -EFBIG)
		return error_set(error, -EFBIG, "%s is larger than the limit of %lu MiB", name_of(path),
				 CONFIG_MAX_SIZE / MIB);
	if (length < 0)
		return error_set_errno(error, (int)length, "cannot read %s", name_of(path));
	return error_set(error, -EINVAL, "%s has zero bytes, as UTF-16 and binary files do; save it as UTF-8",
			 name_of(path));
}

/* Past the string that opens at `text`, or at the end of its line if it is not closed. */
static char *skip_string(char *text)
{
	for (text++; *text && *text != '\n'; text++) {
		if (*text == '"')
			return text + 1;
		if (*text == '\\' && text[1])
			text++;
	}
	return text;
}

/* SPDK allows both kinds of C comment. Spaces take their place, so that lines keep their numbers. */
static void blank_comments(char *text)
{
	while (*(text += strcspn(text, "\"/"))) {
		char *close = strncmp(text, "/*", 2) == 0 ? strstr(text + 2, "*/") : NULL;

		if (*text == '"') {
			text = skip_string(text);
		} else if (close || text[1] == '/') {
			for (char *end = close ? close + 2 : strchrnul(text, '\n'); text < end; text++)
				*text = *text == '\n' ? '\n' : ' ';
		} else if (text[1] == '*') {
			return;
		} else {
			text++;
		}
	}
}

/* `end` is the position after the token at which the parser stopped. */
static bool is_trailing_comma(const char *text, int end)
{
	if (end < 1 || (text[end - 1] != '}' && text[end - 1] != ']'))
		return false;
	for (end--; end > 0 && strchr(SPACE, text[end - 1]);)
		end--;
	return end > 0 && text[end - 1] == ',';
}

static int explain_syntax(const char *path, const char *text, const json_error_t *syntax, struct error *error)
{
	const char *line = text;

	if (!text[strspn(text, SPACE)])
		return error_set(error, -EINVAL, "%s is empty", name_of(path));
	if (is_trailing_comma(text, syntax->position))
		return error_set(error, -EINVAL, "%s, line %d, column %d: remove the comma before this '%c'",
				 name_of(path), syntax->line, syntax->column, text[syntax->position - 1]);
	for (int number = 1; number < syntax->line && strchr(line, '\n'); number++)
		line = strchr(line, '\n') + 1;
	for (const char *at = line; *at && *at != '\n' && at < text + syntax->position; at++) {
		if (words_lookalike(at))
			return error_set(error, -EINVAL, "%s, line %d: %s: the line has %s", name_of(path),
					 syntax->line, syntax->text, words_lookalike(at));
	}
	return error_set(error, -EINVAL, "%s, line %d, column %d: %s", name_of(path), syntax->line,
			 syntax->column, syntax->text);
}

static int parse_json(const char *path, char *text, json_t **value, struct error *error)
{
	json_error_t syntax;

	blank_comments(text);
	if (json_memory_parse(text, strlen(text), JSON_REJECT_DUPLICATES, value, &syntax) == -ENOMEM)
		return error_set_errno(error, -ENOMEM, "cannot read %s", name_of(path));
	return *value ? 0 : explain_syntax(path, text, &syntax, error);
}

int config_read_json(const char *path, json_t **value, struct error *error)
{
	char *text;
	int result = config_read_text(path, &text, error);

	*value = NULL;
	if (text)
		result = parse_json(path, text, value, error);
	free(text);
	return result;
}

static int add_entry(json_t *entries, json_t *entry, const char *where, struct error *error)
{
	json_t *params = NULL;
	json_error_t shape;
	const char *method;

	if (json_unpack_ex(entry, &shape, JSON_STRICT, "{s:s, s?o}", "method", &method, "params", &params) <
	    0)
		return error_set(error, -EINVAL, "%s must be {\"method\": NAME, \"params\": {...}}: %s",
				 where, shape.text);

	/* A file's name need not be UTF-8. */
	json_t *call = json_pack("{s:s, s:O*, s:o}", "method", method, "params", params, "where",
				 json_string_nocheck(where));

	return json_array_append_new(entries, call) < 0 ? error_set_errno(error, -ENOMEM, "%s", where) : 0;
}

/* An array among the entries is a batch. */
static int add_entries(json_t *entries, const json_t *array, const char *where, bool is_batch,
		       struct error *error)
{
	int result = 0;

	for (size_t i = 0; result == 0 && i < json_array_size(array); i++) {
		json_t *entry = json_array_get(array, i);
		char inner[WHERE_SIZE];

		snprintf(inner, sizeof(inner), "%s[%zu]", where, i);
		if (json_is_array(entry) && !is_batch)
			result = add_entries(entries, entry, inner, true, error);
		else
			result = add_entry(entries, entry, inner, error);
	}
	return result;
}

int config_add_section(json_t *entries, const json_t *section, const char *where, struct error *error)
{
	const json_t *config = json_object_get(section, "config");
	char inner[WHERE_SIZE];

	if (!json_is_array(config) && !json_is_null(config))
		return error_set(error, -EINVAL, "%s must be {\"subsystem\": NAME, \"config\": [...]}",
				 where);
	snprintf(inner, sizeof(inner), "%s.config", where);
	return add_entries(entries, config, inner, false, error);
}

static int add_sections(json_t *entries, const json_t *root, const char *name, struct error *error)
{
	const json_t *sections = json_object_get(root, "subsystems");
	int result = 0;

	if (json_object_get(root, "ports"))
		return error_set(error, -EINVAL, "%s is in nvmetcli's form; use heddlectl import-nvmet",
				 name);
	if (!json_is_array(sections))
		return error_set(error, -EINVAL,
				 "%s must be {\"subsystems\": [...]}, as save_config writes it", name);
	for (size_t i = 0; result == 0 && i < json_array_size(sections); i++) {
		char where[WHERE_SIZE];

		snprintf(where, sizeof(where), "%s: subsystems[%zu]", name, i);
		result = config_add_section(entries, json_array_get(sections, i), where, error);
	}
	return result;
}

static int parse_entries(json_t *entries, const char *path, char *text, struct error *error)
{
	if (ini_recognize(text))
		return ini_add_entries(entries, name_of(path), text, error);

	json_t *root;
	int result = parse_json(path, text, &root, error);

	if (result == 0)
		result = add_sections(entries, root, name_of(path), error);
	json_decref(root);
	return result;
}

int config_read(const char *path, json_t **entries, struct error *error)
{
	char *text;
	int result = config_read_text(path, &text, error);

	*entries = text ? json_array() : NULL;
	if (text)
		result = *entries ? parse_entries(*entries, path, text, error)
				  : error_set_errno(error, -ENOMEM, "%s", path);
	if (result < 0) {
		json_decref(*entries);
		*entries = NULL;
	}
	free(text);
	return result;
}
