/* Translates an [Nvme] section into bdev_nvme_set_options and bdev_nvme_attach_controller calls. */
#include "schema/ini.h"

#include <ctype.h>
#include <errno.h>
#include <stdint.h>
#include <string.h>

#include "schema/words.h"
#include "util/log.h"
#include "util/text.h"

#define SPACE " \t\r\n"
#define MAX_WORDS 3

#define HINTS "RetryCount NvmeRetryCount AdminPollRate IOPollRate HotplugPollRate DelayCmdSubmit"

/* These only tune SPDK, but for the settings that choose PCI devices. */
#define TUNING_SECTIONS "[Global] [Bdev] [Ioat] [Gpt]"
#define PCI_SETTINGS "NoPci PciWhitelist PciBlacklist"

struct parser {
	const char *path;
	int line;
	bool in_section;
	bool is_tuning;
	json_t *entries;
	json_t *options; /* The parameters of the first entry. They hold wherever in the file they stand. */
	const char *hostnqn;
	struct error *error;
};

bool ini_recognize(const char *text)
{
	text += strspn(text, SPACE);
	return *text == '#' || (*text == '[' && isalpha((unsigned char)text[1]));
}

static int put(struct parser *parser, json_t *object, const char *key, json_t *value)
{
	if (json_object_set_new(object, key, value))
		return error_set_errno(parser->error, -ENOMEM, "%s", key);
	return 0;
}

/* Returns the new call's parameters, which are empty, or NULL. */
static json_t *add_call(struct parser *parser, const char *method)
{
	char shown[256];

	text_escape(shown, sizeof(shown), parser->path);

	json_t *where = parser->line ? json_sprintf("%s, line %d", shown, parser->line) : json_string(shown);
	json_t *call = json_pack("{s:s, s:{}, s:o}", "method", method, "params", "where", where);

	if (json_array_append_new(parser->entries, call) == 0)
		return json_object_get(call, "params");
	error_format_errno(parser->error, -ENOMEM, "%s", method);
	return NULL;
}

/* The keys of a transport string are the names of the method's parameters, which are checked later. */
static int add_controller(struct parser *parser, char *transport, const char *name)
{
	json_t *params = add_call(parser, "bdev_nvme_attach_controller");
	char *rest;

	if (!params || put(parser, params, "name", json_string(name)))
		return parser->error->code;
	for (char *key = strtok_r(transport, SPACE, &rest); key; key = strtok_r(NULL, SPACE, &rest)) {
		char *value = key;

		strsep(&value, ":=");
		if (!value)
			return error_set(parser->error, -EINVAL, "'%s' is not of the form key:value", key);
		for (char *letter = key; *letter; letter++)
			*letter = (char)tolower((unsigned char)*letter);
		if (json_object_get(params, key))
			return error_set(parser->error, -EINVAL, "%s is given twice", key);
		if (put(parser, params, key, json_string(value)))
			return parser->error->code;
	}
	return 0;
}

static int set_timeout(struct parser *parser, const char *key, const char *value, uint64_t unit)
{
	uint64_t number;

	if (!text_to_number(value, INT64_MAX / unit, &number))
		return error_set(parser->error, -EINVAL, "%s '%s' is not a number", key, value);
	return put(parser, parser->options, "timeout_us",
		   json_integer((json_int_t)number * (json_int_t)unit));
}

static int read_setting(struct parser *parser, char *words[static MAX_WORDS], int count)
{
	const char *key = words[0];

	if (strcasecmp(key, "TransportID") == 0) {
		if (count != 3)
			return error_set(parser->error, -EINVAL, "write %s \"trtype:... traddr:...\" NAME",
					 key);
		return add_controller(parser, words[1], words[2]);
	}
	if (count != 2)
		return error_set(parser->error, -EINVAL, "%s takes one value", key);
	if (strcasecmp(key, "TimeoutUsec") == 0)
		return set_timeout(parser, key, words[1], 1);
	if (strcasecmp(key, "Timeout") == 0)
		return set_timeout(parser, key, words[1], 1000000);
	if (strcasecmp(key, "ActionOnTimeout") == 0) {
		if (words_find("None Reset Abort", words[1]) < 0)
			return error_set(parser->error, -EINVAL, "%s must be None, Reset or Abort", key);
		return put(parser, parser->options, "action_on_timeout", json_string(words[1]));
	}
	if (strcasecmp(key, "HostNQN") == 0) {
		parser->hostnqn = words[1];
		return 0;
	}
	if (strcasecmp(key, "HotplugEnable") == 0 && words_find("No N False", words[1]) < 0)
		return error_set(parser->error, -ENOTSUP, "%s is not supported: name each device", key);
	if (words_find(HINTS " HotplugEnable", key) < 0)
		return error_set(parser->error, -EINVAL, "[Nvme] has no setting %s", key);
	return 0;
}

/* Words may be in single or double quotes. Returns their number; any beyond MAX_WORDS count as one. */
static int split(char *line, char *words[static MAX_WORDS], struct error *error)
{
	int count = 0;

	while (*(line += strspn(line, SPACE)) && *line != '#') {
		char *end = line + strcspn(line, SPACE);

		if (count == MAX_WORDS)
			return count + 1;
		if (*line == '"' || *line == '\'') {
			end = strchr(line + 1, *line);
			line++;
		}
		if (!end)
			return error_set(error, -EINVAL, "a quote is not closed");
		words[count++] = line;
		line = *end ? end + 1 : end;
		*end = '\0';
	}
	return count;
}

static int check_characters(char *line, struct error *error)
{
	for (char *at = line; *at; at++) {
		if (*at == '\t' || *at == '\r')
			*at = ' ';
	}
	if (!text_is_printable(line))
		return error_set(error, -EINVAL, "the line has a control character or is not UTF-8");
	return 0;
}

static int begin_section(struct parser *parser, const char *name, int count)
{
	parser->in_section = true;
	parser->is_tuning = words_find(TUNING_SECTIONS, name) >= 0;
	if (count == 1 && (parser->is_tuning || strcasecmp(name, "[Nvme]") == 0))
		return 0;
	return error_set(parser->error, -ENOTSUP,
			 "%s is not supported: only [Nvme] is. Make a JSON file with `rpc.py save_config` "
			 "while SPDK runs, or with scripts/config_converter.py of SPDK 20.10",
			 name);
}

static int skip_setting(struct parser *parser, const char *key)
{
	if (words_find(PCI_SETTINGS, key) >= 0)
		return error_set(parser->error, -ENOTSUP, "%s is not supported: give nvmf_tgt -u, -A or -B",
				 key);
	log_limited(LOG_LEVEL_NOTICE, "%s, line %d: %s has no effect", parser->path, parser->line, key);
	return 0;
}

static int read_line(struct parser *parser, char *line)
{
	char *words[MAX_WORDS];

	if (line[strspn(line, SPACE)] == '#')
		return 0;
	if (check_characters(line, parser->error))
		return parser->error->code;

	int count = split(line, words, parser->error);

	if (count <= 0)
		return count;
	if (words[0][0] == '[')
		return begin_section(parser, words[0], count);
	if (!parser->in_section)
		return error_set(parser->error, -EINVAL, "%s stands before [Nvme]", words[0]);
	if (parser->is_tuning)
		return skip_setting(parser, words[0]);
	return read_setting(parser, words, count);
}

static int read_lines(struct parser *parser, char *text)
{
	parser->options = add_call(parser, "bdev_nvme_set_options");
	if (!parser->options)
		return parser->error->code;
	while (text) {
		parser->line++;
		if (read_line(parser, strsep(&text, "\n")))
			return error_prefix(parser->error, "%s, line %d", parser->path, parser->line);
	}
	for (size_t i = 1; parser->hostnqn && i < json_array_size(parser->entries); i++) {
		json_t *params = json_object_get(json_array_get(parser->entries, i), "params");

		if (!json_object_get(params, "hostnqn") &&
		    put(parser, params, "hostnqn", json_string(parser->hostnqn)))
			return parser->error->code;
	}
	return 0;
}

int ini_add_entries(json_t *entries, const char *path, char *text, struct error *error)
{
	struct parser parser = { .path = path, .entries = entries, .error = error };

	return read_lines(&parser, text);
}
