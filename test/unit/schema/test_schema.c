/* Validation, suggestions, the configuration reader, and the descriptors themselves. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "schema/config.h"
#include "schema/descriptor.h"
#include "schema/words.h"
#include "unit.h"

/* With ' for ". The caller frees it. */
static char *quoted(const char *text)
{
	char *copy = strdup(text);

	assert_non_null(copy);
	for (char *quote; (quote = strchr(copy, '\''));)
		*quote = '"';
	return copy;
}

static int validate(const char *method, const char *text, json_t **checked, struct error *error)
{
	char *source = quoted(text);
	json_t *params = json_loads(source, 0, NULL);

	assert_non_null(params);

	int result = schema_validate(schema_find(method), params, checked, error);

	json_decref(params);
	free(source);
	return result;
}

static void assert_dumps_as(json_t *value, const char *expected)
{
	char *text = json_dumps(value, JSON_COMPACT);
	char *wanted = quoted(expected);

	assert_string_equal(text, wanted);
	free(wanted);
	free(text);
	json_decref(value);
}

static void checked_parameters_have_one_form(void **state)
{
	struct error error;
	json_t *checked;

	assert_int_equal(validate("nvmf_subsystem_add_listener",
				  "{'listen_address': {'trsvcid': 4420, 'traddr': '::1', 'adrfam': 'IPV6', "
				  "'trtype': 'tcp'}, 'tgt_name': null, 'of_a_fork': 1, 'nqn': 'n'}",
				  &checked, &error),
			 0);
	assert_dumps_as(checked, "{'nqn':'n','listen_address':{'trtype':'TCP','adrfam':'IPv6','traddr':'::1',"
				 "'trsvcid':'4420'}}");
	assert_int_equal(validate("nvmf_set_crdt", "{'crdt1': 8.0, 'crdt2': 1e2}", &checked, &error), 0);
	assert_dumps_as(checked, "{'crdt1':8,'crdt2':100}");
	assert_int_equal(validate("bdev_malloc_create",
				  "{'num_blocks': 8, 'block_size': 512, 'md_size': 0.0}", &checked, &error),
			 0);
	assert_dumps_as(checked, "{'num_blocks':8,'block_size':512,'md_size':0}");
	assert_int_equal(validate("sock_set_default_impl", "{'impl_name': 'POSIX'}", &checked, &error), 0);
	assert_dumps_as(checked, "{'impl_name':'posix'}");
}

static void each_mistake_is_named(void **state)
{
	static const struct {
		const char *method, *params, *message;
		int code;
	} cases[] = {
		{ "bdev_null_delete", "{}", "'name' is missing", -EINVAL },
		{ "bdev_null_delete", "{'name': ''}", "'name' must not be empty", -EINVAL },
		{ "bdev_null_delete", "{'name': 1}", "'name' must be a string, not a number", -EINVAL },
		{ "bdev_null_delete", "{'name': 'a\\tb'}", "'name' has a control character", -EINVAL },
		{ "bdev_null_delete", "{'nme': 'a'}", "did you mean 'name'?", -EINVAL },
		{ "bdev_null_delete", "['a']", "'params' must be an object, not an array", -EINVAL },
		{ "nvmf_set_crdt", "{'crdt1': 65536}", "'crdt1' is 65536, but must be from 0 to 65535",
		  -EINVAL },
		{ "nvmf_set_crdt", "{'crdt1': 1.5}", "'crdt1' must be a whole number", -EINVAL },
		{ "nvmf_create_transport", "{'trtype': 'FC'}", "must be one of: TCP RDMA", -EINVAL },
		{ "nvmf_create_transport", "{'trtype': 'TCP', 'masked_oncs': ['x']}", "'masked_oncs[0]'",
		  -EINVAL },
		{ "nvmf_create_subsystem", "{'nqn': 'n', 'allow_any_host': 'no'}", "true or false", -EINVAL },
		{ "nvmf_create_subsystem", "{'nqn': 'n', 'passthrough': true}", "'passthrough' is not",
		  -ENOTSUP },
		{ "nvmf_create_subsystem", "{'nqn': 'n', 'passthrough': 'false'}", "true or false", -EINVAL },
		{ "nvmf_set_config", "{'dup_host_policy': 'allow '}", "is 'allow ', but", -ENOTSUP },
		{ "sock_impl_set_options", "{'impl_name': 'psoix'}", "is 'psoix', but", -EINVAL },
		{ "nvmf_subsystem_add_host", "{'nqn': 'n', 'host': 'h', 'dhchap_kye': 'k'}", "'dhchap_key'?",
		  -EINVAL },
		{ "nvmf_subsystem_add_ns", "{'nqn': 'n', 'namespace': {}}",
		  "'namespace.bdev_name' is missing", -EINVAL },
		{ "nvmf_subsystem_add_ns", "{'no_auto_visible': true}", "belongs inside 'namespace'",
		  -EINVAL },
	};
	struct error error;
	json_t *checked;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(validate(cases[i].method, cases[i].params, &checked, &error), cases[i].code);
		assert_null(checked);
		assert_contains(error.message, cases[i].message);
	}
}

static void only_a_close_word_is_suggested(void **state)
{
	struct suggestion near = { .typed = "bdev-get-bdev" };
	struct suggestion far = { .typed = "reboot" };

	for (const struct method *method = schema_groups[0].methods; method->name; method++) {
		suggestion_offer(&near, method->name);
		suggestion_offer(&far, method->name);
	}
	assert_string_equal(near.best, "bdev_get_bdevs");
	assert_null(far.best);
}

static int parse(const char *text, json_t **entries, struct error *error)
{
	char *source = quoted(text);
	FILE *file = fopen("f.json", "w");

	assert_non_null(file);
	fputs(source, file);
	fclose(file);

	int result = config_read("f.json", entries, error);

	unlink("f.json");
	free(source);
	return result;
}

static void a_configuration_may_have_comments_batches_and_null_sections(void **state)
{
	struct error error;
	json_t *entries;

	assert_int_equal(
		parse("// One\r\n{'subsystems': [{'subsystem': 'a', 'config': null}, /* two\n */ {'config': "
		      "[{'method': 'm', 'params': {'p': '/* // \\' */'}}, [{'method': 'n'}]]}]}",
		      &entries, &error),
		0);
	assert_dumps_as(entries, "[{'method':'m','params':{'p':'/* // \\' */'},"
				 "'where':'f.json: subsystems[1].config[0]'},"
				 "{'method':'n','where':'f.json: subsystems[1].config[1][0]'}]");
}

static void a_comment_ends_at_a_lone_carriage_return(void **state)
{
	struct error error;
	json_t *entries;

	assert_int_equal(parse("# One\r[Nvme]\r\nTimeoutUsec 5\r", &entries, &error), 0);
	assert_dumps_as(entries,
			"[{'method':'bdev_nvme_set_options','params':{'timeout_us':5},'where':'f.json'}]");
}

static void a_bad_configuration_is_refused_with_its_place(void **state)
{
	static const char *const cases[][2] = {
		{ "\n", "f.json is empty" },
		{ "{'subsystems': [],\n}", "line 2, column 1: string or '}' expected near '}'" },
		{ "{'subsystems': [{}, ]}", "line 1, column 21: unexpected token near ']'" },
		{ "/*\n*/ {'subsystems':\n[}", "f.json, line 3, column 2" },
		{ "{\n\u201csubsystems\u201d: []}",
		  "line 2, column 1: string or '}' expected near '\u201c'" },
		{ "{'subsystems': [], 'subsystems': []}", "duplicate object key" },
		{ "{'subsystem': []}", "f.json must be {\"subsystems\"" },
		{ "{'subsystems': [{'confg': []}]}", "f.json: subsystems[0] must be" },
		{ "{'subsystems': [{'config': [{'method': 'm', 'parms': {}}]}]}",
		  "subsystems[0].config[0] must be" },
		{ "{'ports': [], 'subsystems': []}", "import-nvmet" },
	};
	struct error error;
	json_t *entries;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(parse(cases[i][0], &entries, &error), -EINVAL);
		assert_contains(error.message, cases[i][1]);
	}
}

static bool default_is_valid(const struct param *param)
{
	const struct method method = { "method", .params = PARAMS(*param) };
	json_t *checked = NULL;
	struct error error;

	if (!param->has_default)
		return true;
	if ((param->type == TYPE_STRING) != (param->default_string != NULL))
		return false;

	json_t *value = param->default_string	      ? json_string(param->default_string)
			: param->type == TYPE_BOOLEAN ? json_boolean(param->default_value)
						      : json_integer(param->default_value);
	json_t *params = json_pack("{s:o}", param->name, value);
	bool is_valid =
		schema_validate(&method, params, &checked, &error) == 0 && json_equal(checked, params);

	json_decref(checked);
	json_decref(params);
	return is_valid;
}

/* Prose is for a default that is no value. */
static bool help_spells_default(const struct param *param)
{
	const char *text = param->help ? strstr(param->help, "Default") : NULL;
	char word[WORD_SIZE];

	if (!text)
		return false;
	words_at(text, 1, word);
	word[strcspn(word, ".,;")] = '\0';
	if (param->type == TYPE_STRING && words_find(param->choices, word) >= 0)
		return true;
	return param->has_default || strspn(word, "-0123456789") > 0 || words_find("true false", word) >= 0;
}

static void a_default_that_is_invalid_or_in_prose_is_noticed(void **state)
{
	const struct param *invalid = PARAMS(
		PARAM_U8("a", NULL, "A.", DEFAULT_VALUE(256)), PARAM_U8("b", NULL, "B.", DEFAULT_STRING("1")),
		PARAM_STRING("c", NULL, "C.", .choices = "none all", DEFAULT_STRING("al")));
	const struct param *spelt =
		PARAMS(PARAM_U8("a", NULL, "A. Default: 1."), PARAM_BOOLEAN("b", NULL, "Default: true."),
		       PARAM_STRING("c", NULL, "Default: all.", .choices = "none all"));

	params_for_each(param, invalid)
		assert_false(default_is_valid(param));
	params_for_each(param, spelt)
		assert_true(help_spells_default(param));
}

static void readers_and_help_take_the_default_from_the_descriptor(void **state)
{
	const struct param *members = PARAMS(PARAM_STRING("mode", NULL, "Mode.", DEFAULT_STRING("all")));
	const struct method method = {
		"method",
		.params = PARAMS(PARAM_U8("count", NULL, "Count.", DEFAULT_VALUE(7)),
				 PARAM_U8("limit", NULL, NULL, DEFAULT_ALSO_FOR_ZERO(9)),
				 PARAM_BOOLEAN("on", NULL, "On.", DEFAULT_VALUE(true)),
				 PARAM_OBJECT("inner", NULL, "Inner.", .members = members)),
	};
	json_t *given = json_pack("{s:i, s:i, s:b}", "count", 0, "limit", 0, "on", false);
	char text[PARAM_HELP_SIZE];
	struct error error;
	json_t *checked;

	assert_int_equal(method_number(&method, NULL, "count"), 7);
	assert_int_equal(method_number(&method, given, "count"), 0);
	assert_int_equal(method_number(&method, given, "limit"), 9);
	assert_true(method_boolean(&method, NULL, "on"));
	assert_false(method_boolean(&method, given, "on"));
	assert_string_equal(method_string(&method, NULL, "mode"), "all");
	assert_string_equal(param_help(&method.params[0], text), "Count. Default: 7.");
	assert_string_equal(param_help(&method.params[1], text), "Default, and for 0: 9.");
	assert_string_equal(param_help(&method.params[2], text), "On. Default: true.");
	assert_int_equal(schema_validate(&method, NULL, &checked, &error), 0);
	assert_dumps_as(checked, "{}");
	json_decref(given);
}

static void assert_same_params(const struct param *copies, const struct param *params)
{
	params_for_each(param, params) {
		const struct param *copy = &copies[param - params];

		assert_string_equal(copy->name, param->name);
		assert_int_equal(copy->type, param->type);
		assert_int_equal(copy->traits, param->traits);
		assert_int_equal(copy->minimum, param->minimum);
		assert_ptr_equal(schema_find_param(params, param->name), param);
		assert_true(param->help || param->refusal || (param->traits & NO_EFFECT));
		assert_true(default_is_valid(param));
		assert_false(help_spells_default(param));
		assert_same_params(copy->members, param->members);
	}
}

static void every_descriptor_is_documented_unique_and_survives_json(void **state)
{
	for (const struct method_group *group = schema_groups; group->title; group++) {
		for (const struct method *method = group->methods; method->name; method++) {
			json_t *json = descriptor_to_json(method);
			struct method copy;

			assert_non_null(method->help);
			assert_ptr_equal(schema_find(method->name), method);
			assert_int_equal(descriptor_from_json(json, &copy), 0);
			assert_same_params(copy.params, method->params);

			json_t *again = descriptor_to_json(&copy);

			assert_true(json_equal(again, json));
			json_decref(again);
			descriptor_free(&copy);
			json_decref(json);
		}
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(checked_parameters_have_one_form),
		cmocka_unit_test(each_mistake_is_named),
		cmocka_unit_test(only_a_close_word_is_suggested),
		cmocka_unit_test(a_configuration_may_have_comments_batches_and_null_sections),
		cmocka_unit_test(a_comment_ends_at_a_lone_carriage_return),
		cmocka_unit_test(a_bad_configuration_is_refused_with_its_place),
		cmocka_unit_test(a_default_that_is_invalid_or_in_prose_is_noticed),
		cmocka_unit_test(readers_and_help_take_the_default_from_the_descriptor),
		cmocka_unit_test(every_descriptor_is_documented_unique_and_survives_json),
	};

	char directory[] = "/tmp/heddle-schema-XXXXXX";

	if (!mkdtemp(directory) || chdir(directory) < 0)
		return 1;

	int failures = cmocka_run_group_tests(tests, NULL, NULL);

	rmdir(directory);
	return failures;
}
