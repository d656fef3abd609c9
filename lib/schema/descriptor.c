/* Types and traits travel as words, so that the two ends need not be of one release. */
#include "schema/descriptor.h"

#include <errno.h>
#include <stdlib.h>

#include "schema/words.h"

/* By enum param_type, and by the bits of enum param_trait. */
#define TYPES "string boolean integer object strings objects"
#define TRAITS                                                                                            \
	"required no_effect number_too switch mebibytes discovery all member_list size rest spaced_list " \
	"boolean_too"

static json_t *params_to_json(const struct param *params)
{
	json_t *array = json_array();
	char help[PARAM_HELP_SIZE];
	char word[WORD_SIZE];

	params_for_each(param, params) {
		json_t *object = json_pack("{s:s, s:s, s:s*, s:s*, s:I, s:I, s:s*, s:s*, s:s*, s:o*}", "name",
					   param->name, "type", words_at(TYPES, (int)param->type, word),
					   "flags", param->flags, "help", param_help(param, help), "minimum",
					   (json_int_t)param->minimum, "maximum", (json_int_t)param->maximum,
					   "choices", param->choices, "refusal", param->refusal, "harmless",
					   param->harmless, "members",
					   param->members ? params_to_json(param->members) : NULL);

		for (int bit = 0; *words_at(TRAITS, bit, word); bit++) {
			if (param->traits & 1U << bit)
				json_object_set_new(object, word, json_true());
		}
		json_array_append_new(array, object);
	}
	return array;
}

json_t *descriptor_to_json(const struct method *method)
{
	return json_pack("{s:s, s:s*, s:s*, s:s*, s:b, s:o}", "name", method->name, "help", method->help,
			 "result", method->result, "positionals", method->positionals, "no_effect",
			 method->no_effect, "params", params_to_json(method->params));
}

static int params_from_json(const json_t *array, const struct param **result);

static int param_from_json(const json_t *object, struct param *param)
{
	const char *type = param_string(object, "type");
	const json_t *members = json_object_get(object, "members");
	char word[WORD_SIZE];

	if (!type || words_find(TYPES, type) < 0 || !param_string(object, "name"))
		return -EINVAL;
	*param = (struct param){
		.name = param_string(object, "name"),
		.type = (enum param_type)words_find(TYPES, type),
		.flags = param_string(object, "flags"),
		.help = param_string(object, "help"),
		.minimum = param_number(object, "minimum", 0),
		.maximum = param_number(object, "maximum", 0),
		.choices = param_string(object, "choices"),
		.refusal = param_string(object, "refusal"),
		.harmless = param_string(object, "harmless"),
	};
	for (int bit = 0; *words_at(TRAITS, bit, word); bit++)
		param->traits |= (unsigned int)param_boolean(object, word, false) << bit;
	return members ? params_from_json(members, &param->members) : 0;
}

static int params_from_json(const json_t *array, const struct param **result)
{
	struct param *params = calloc(json_array_size(array) + 1, sizeof(*params));
	int code = params ? 0 : -ENOMEM;

	*result = params;
	for (size_t i = 0; code == 0 && i < json_array_size(array); i++)
		code = param_from_json(json_array_get(array, i), &params[i]);
	return code;
}

int descriptor_from_json(const json_t *json, struct method *method)
{
	*method = (struct method){
		.name = param_string(json, "name"),
		.help = param_string(json, "help"),
		.result = param_string(json, "result"),
		.positionals = param_string(json, "positionals"),
		.no_effect = param_boolean(json, "no_effect", false),
	};
	return method->name ? params_from_json(json_object_get(json, "params"), &method->params) : -EINVAL;
}

static void free_params(const struct param *params)
{
	params_for_each(param, params)
		free_params(param->members);
	free((void *)params);
}

void descriptor_free(struct method *method)
{
	free_params(method->params);
	method->params = NULL;
}
