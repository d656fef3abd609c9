/* SPDK's JSON configuration: {"subsystems": [{"subsystem": name, "config": [{"method", "params"}]}]}. */
#include "schema/config.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "schema/ini.h"
#include "schema/json_memory.h"
#include "schema/missing.h"
#include "schema/older.h"
#include "schema/schema.h"
#include "schema/words.h"
#include "util/log.h"

#define SPACE " \t\r\n"
#define SHAPE "{\"method\": NAME, \"params\": {...}}"
#define WHERE_SIZE (PATH_MAX + 64)

static const char *name_of(const char *path)
{
	return strcmp(path, "-") == 0 ? "standard input" : path;
}

/*
 * Returns the length, or a negative errno. Pipes have no size to ask for. Not through stdio: exit() would
 * wait for the lock of a stream that another thread still reads.
 */
static ssize_t read_all(int fd, char **text)
{
	size_t length = 0;

	for (size_t size = 64 * KIB; size <= CONFIG_MAX_SIZE; size *= 2) {
		char *larger = realloc(*text, size + 1);

		if (!larger)
			return -ENOMEM;
		*text = larger;
		while (length <= size) {
			ssize_t count = TEMP_FAILURE_RETRY(read(fd, larger + length, size + 1 - length));

			if (count < 0)
				return -errno;
			if (count == 0) {
				larger[length] = '\0';
				return (ssize_t)length;
			}
			length += (size_t)count;
		}
	}
	return -EFBIG;
}

/* Otherwise a comment would swallow the lines after it. */
static void mend_line_ends(char *text)
{
	for (; (text = strchr(text, '\r')); text++) {
		if (text[1] != '\n')
			*text = '\n';
	}
}

/* `text` ends at the zero byte. The readers would take that for the end of the file. */
static int refuse_zero_byte(const char *path, const char *text, struct error *error)
{
	size_t line = 1;

	for (const char *end; (end = strchr(text, '\n')); text = end + 1)
		line++;
	return error_set(error, -EINVAL,
			 "%s, line %zu, column %zu: there is a zero byte; the file must be UTF-8 text",
			 name_of(path), line, strlen(text) + 1);
}

int config_read_text(const char *path, char **text, struct error *error)
{
	bool is_standard_input = strcmp(path, "-") == 0;
	int fd = is_standard_input ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
	char *buffer = NULL;

	*text = NULL;
	if (fd < 0)
		return error_set_errno(error, -errno, "cannot open %s", path);

	ssize_t length = read_all(fd, &buffer);

	if (!is_standard_input)
		close(fd);
	if (length == -EFBIG) {
		error_format(error, -EFBIG, "%s is larger than the limit of %lu MiB", name_of(path),
			     CONFIG_MAX_SIZE / MIB);
	} else if (length < 0) {
		error_format_errno(error, (int)length, "cannot read %s", name_of(path));
	} else if (memchr(buffer, '\0', (size_t)length)) {
		refuse_zero_byte(path, buffer, error);
	} else {
		size_t mark = words_bom_length(buffer, (size_t)length);

		*text = memmove(buffer, buffer + mark, (size_t)length - mark + 1);
		mend_line_ends(*text);
		return 0;
	}
	free(buffer);
	return error->code;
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

static int parse_json(const char *path, char *text, json_t **value, struct error *error)
{
	json_error_t syntax;

	blank_comments(text);
	if (json_memory_parse(text, strlen(text), JSON_REJECT_DUPLICATES, value, &syntax) == -ENOMEM)
		return error_set_errno(error, -ENOMEM, "cannot read %s", name_of(path));
	if (*value)
		return 0;
	if (!text[strspn(text, SPACE)])
		return error_set(error, -EINVAL, "%s is empty", name_of(path));
	return error_set(error, -EINVAL, "%s, line %d, column %d: %s", name_of(path), syntax.line,
			 syntax.column, syntax.text);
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

/* JSON has no comments, so people write a member such as "_comment". */
static void remove_comments(json_t *value)
{
	const char *name;
	json_t *member;
	void *next;
	size_t i;

	json_array_foreach(value, i, member)
		remove_comments(member);
	json_object_foreach_safe(value, next, name, member) {
		if (strncmp(name, "_comment", strlen("_comment")) == 0 || strcmp(name, "comment") == 0)
			json_object_del(value, name);
		else
			remove_comments(member);
	}
}

static int check_shape(json_t *entry, const char *where, struct error *error)
{
	const char *name;
	json_t *member;

	json_object_foreach(entry, name, member) {
		if (strcmp(name, "method") != 0 && strcmp(name, "params") != 0)
			return error_set(error, -EINVAL, "%s must be " SHAPE ", but has '%.64s'", where,
					 name);
	}
	return param_string(entry, "method") ? 0 : error_set(error, -EINVAL, "%s must be " SHAPE, where);
}

static int add_entry(json_t *entries, json_t *entry, const char *where, struct error *error)
{
	bool has_members = json_object_size(entry) > 0;

	remove_comments(entry);
	if (has_members && json_object_size(entry) == 0)
		return 0;
	if (check_shape(entry, where, error) < 0)
		return error->code;

	const char *method = param_string(entry, "method");
	json_t *params = json_object_get(entry, "params");

	if (missing_is_skipped(method)) {
		log_limited(LOG_LEVEL_NOTICE, "%s: %s " MISSING_SKIP_NOTICE, where, method);
		return 0;
	}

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
	if (result == 0 && older_files_convert(entries) < 0)
		return error_set_errno(error, -ENOMEM, "%s", name_of(path));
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
