/* Numbers, strings, lists with commas, and name=value. Whatever has more structure is typed as JSON. */
#include "value.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "nvme/nqn.h"
#include "schema/json_memory.h"
#include "schema/words.h"
#include "util/size.h"
#include "util/text.h"

static int parse_number(const char *text, json_t **value, struct error *error)
{
	bool is_negative = text[0] == '-';
	uint64_t number;

	if (!text_to_number(text + is_negative, INT64_MAX, &number))
		return error_set(error, -EINVAL, "'%s' is no whole number, or too large", text);
	*value = json_integer(is_negative ? -(json_int_t)number : (json_int_t)number);
	return 0;
}

static int parse_bytes(const char *text, json_t **value, struct error *error)
{
	uint64_t bytes;

	if (size_parse(text, &bytes, error) < 0)
		return error->code;
	*value = json_integer((json_int_t)bytes);
	return 0;
}

/* SPDK's sizes are bare numbers, each in a unit of its own. */
static uint64_t unit_of(const struct param *param)
{
	static const struct {
		const char *names;
		uint64_t unit;
	} units[] = {
		{ "block_size physical_block_size in_capsule_data_size max_io_size io_unit_size "
		  "small_bufsize "
		  "large_bufsize recv_buf_size send_buf_size zerocopy_threshold",
		  1 },
		{ "strip_size_kb process_window_size_kb max_discard_size_kib max_write_zeroes_size_kib",
		  KIB },
		{ "new_size split_size_mb size_in_mib rw_mbytes_per_sec r_mbytes_per_sec w_mbytes_per_sec",
		  MIB },
	};

	for (size_t i = 0; i < ARRAY_SIZE(units); i++) {
		if (words_find(units[i].names, param->name) >= 0)
			return units[i].unit;
	}
	return 0;
}

static bool has_unit(const char *text)
{
	return *text && isalpha((unsigned char)text[strlen(text) - 1]) && strncmp(text, "0x", 2) != 0;
}

static int parse_in_units(const char *text, uint64_t unit, json_t **value, struct error *error)
{
	char shown[SIZE_TEXT_SIZE];
	uint64_t bytes;

	if (size_parse(text, &bytes, error) < 0)
		return error->code;
	if (bytes % unit != 0)
		return error_set(error, -EINVAL, "'%s' is no multiple of %s", text, size_format(unit, shown));
	*value = json_integer((json_int_t)(bytes / unit));
	return 0;
}

static json_t *parse_spaced_list(const char *text)
{
	static const char separators[] = " \t\n";
	json_t *list = json_array();

	while (*(text += strspn(text, separators))) {
		size_t length = strcspn(text, separators);

		json_array_append_new(list, json_stringn(text, length));
		text += length;
	}
	return list;
}

static json_t *parse_list(const struct param *param, const char *text)
{
	json_t *list = json_array();
	char word[WORD_SIZE];

	for (const char *rest = text;; rest++) {
		size_t length = strcspn(rest, ",");

		if ((param->traits & CLI_ALL) && length == strlen("all") &&
		    strncmp(rest, "all", length) == 0) {
			json_array_clear(list);
			for (const char *choices = param->choices; words_next(&choices, word);)
				json_array_append_new(list, json_string(word));
			return list;
		}
		json_array_append_new(list, json_stringn(rest, length));
		rest += length;
		if (!*rest)
			return list;
	}
}

static json_t *parse_members(const struct param *param, const char *text)
{
	json_t *names = parse_list(param, text);
	json_t *object = json_object();

	for (size_t i = 0; i < json_array_size(names); i++)
		json_object_set_new(object, json_string_value(json_array_get(names, i)), json_true());
	if (json_object_del(object, "all") == 0) {
		params_for_each(member, param->members)
			json_object_set_new(object, member->name, json_true());
	}
	json_decref(names);
	return object;
}

static int parse_pair(const char *text, json_t **value, struct error *error)
{
	const char *equals = strchr(text, '=');

	if (!equals)
		return error_set(error, -EINVAL, "it must be name=value, or a JSON object");
	*value = json_pack("{s%:s}", text, (size_t)(equals - text), equals + 1);
	return 0;
}

int value_parse(const struct param *param, const char *text, json_t **value, struct error *error)
{
	uint64_t unit = unit_of(param);
	json_error_t syntax;

	if (!text_is_printable(text))
		return error_set(error, -EINVAL, "'%s' has a control character, or is not UTF-8", text);
	if (param->traits & CLI_SIZE)
		return parse_bytes(text, value, error);
	if (param->type == TYPE_INTEGER && unit && has_unit(text))
		return parse_in_units(text, unit, value, error);
	if (param->type == TYPE_INTEGER)
		return parse_number(text, value, error);
	if ((param->traits & CLI_DISCOVERY) && strcmp(text, "discovery") == 0)
		*value = json_string(NVME_DISCOVERY_NQN);
	else if (param->type == TYPE_STRING)
		*value = json_string(text);
	else if (param->traits & CLI_REST)
		*value = json_pack("[s]", text);
	else if (param->traits & CLI_SPACED_LIST)
		*value = parse_spaced_list(text);
	else if (param->type == TYPE_STRINGS)
		*value = parse_list(param, text);
	else if (param->traits & CLI_MEMBER_LIST)
		*value = parse_members(param, text);
	else if (param->type == TYPE_OBJECT && !param->members && text[strspn(text, " ")] != '{')
		return parse_pair(text, value, error);
	else if (json_memory_parse(text, strlen(text), JSON_DECODE_ANY, value, &syntax) == -ENOMEM)
		return error_set_errno(error, -ENOMEM, "cannot read it");
	else if (!*value)
		return error_set(error, -EINVAL, "it must be JSON: %s", syntax.text);
	return 0;
}

int value_parse_size(const char *text, int64_t block_size, json_t **value, struct error *error)
{
	uint64_t whole;
	char *end;
	long double bytes = strtold(text, &end) * MIB;

	if (has_unit(text) && size_parse(text, &whole, error) == 0)
		bytes = (long double)whole;
	else if (end == text || *end || !(bytes >= 0 && bytes < 0x1p63L))
		return error_set(error, -EINVAL,
				 "the size is '%s', but must be a number of MiB, or such as 20G", text);
	if (block_size <= 0)
		return error_set(error, -EINVAL, "BLOCK_SIZE must be more than 0, such as 512 or 4096");
	*value = json_integer((json_int_t)bytes / block_size);
	return 0;
}
