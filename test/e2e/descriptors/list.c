/* Prints the built-in descriptors for test_handlers.py, as {method: [parameter or member, ...]}. */
#include <stdio.h>

#include "schema/schema.h"

static json_t *add_params(json_t *list, const struct param *params)
{
	params_for_each(param, params) {
		const char *type = param->type == TYPE_STRING	 ? "string"
				   : param->type == TYPE_INTEGER ? "number"
				   : param->type == TYPE_BOOLEAN ? "boolean"
								 : "container";
		bool has_effect = !(param->traits & (NO_EFFECT | CLI_MEMBER_LIST)) && !param->refusal;

		json_array_append_new(list,
				      json_pack("{s:s, s:s, s:b, s:b}", "name", param->name, "type", type,
						"has_effect", has_effect, "has_default", param->has_default));
		add_params(list, param->members);
	}
	return list;
}

int main(void)
{
	json_t *methods = json_object();

	for (const struct method_group *group = schema_groups; group->title; group++) {
		for (const struct method *method = group->methods; method->name; method++)
			json_object_set_new(methods, method->name, add_params(json_array(), method->params));
	}

	int result = json_dumpf(methods, stdout, 0);

	json_decref(methods);
	return result < 0;
}
