/* Python's argparse sets the rules: -q 8, -q8, -ar, --name=x, and any unambiguous start of a long flag. */
#include "arguments.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "value.h"

struct parser {
	struct argument arguments[MAX_ARGUMENTS];
	size_t count;
	char *const *next;
	int positionals;
	json_t *params;
	const char *mebibytes; /* It can be converted only once the block size is known. */
	const struct argument *sized;
	struct error *error;
};

struct match {
	const struct argument *argument;
	bool clears;
};

size_t arguments_list(const struct method *method, struct argument arguments[MAX_ARGUMENTS])
{
	size_t count = 0;

	params_for_each(param, method->params) {
		bool is_group =
			param->type == TYPE_OBJECT && param->members && !(param->traits & CLI_MEMBER_LIST);

		for (const struct param *member = is_group ? param->members : param;
		     member->name && count < MAX_ARGUMENTS && (is_group || member == param); member++)
			arguments[count++] =
				(struct argument){ member, is_group ? param : NULL,
						   words_find(method->positionals, member->name) };
	}
	return count;
}

static void spell_name(const char *name, char text[WORD_SIZE + 8])
{
	snprintf(text, WORD_SIZE, "--%s", name);
	for (char *underscore; (underscore = strchr(text, '_'));)
		*underscore = '-';
}

size_t argument_spellings(const struct argument *argument, struct spelling spellings[MAX_SPELLINGS])
{
	const struct param *param = argument->param;
	struct spelling own = { 0 };
	char word[WORD_SIZE];
	size_t count = 0;
	bool has_own = false;

	if (argument->position >= 0)
		return 0;
	spell_name(param->name, own.text);
	for (const char *list = param->flags; count < MAX_SPELLINGS / 2 - 1 && words_next(&list, word);
	     count++) {
		spellings[count].clears = word[0] == '!';
		snprintf(spellings[count].text, sizeof(own.text), "%s", word + spellings[count].clears);
		has_own |= strcmp(spellings[count].text, own.text) == 0;
	}
	if (!has_own)
		spellings[count++] = own;
	if (param->type != TYPE_BOOLEAN || (param->traits & CLI_SWITCH))
		return count;
	for (size_t i = 0, positive = count; i < positive; i++) {
		if (spellings[i].text[1] != '-' || spellings[i].clears)
			continue;
		own.clears = true;
		snprintf(own.text, sizeof(own.text), "--no-%s", spellings[i].text + 2);
		spellings[count++] = own;
	}
	return count;
}

const char *argument_label(const struct argument *argument, char label[WORD_SIZE + 8])
{
	const struct param *param = argument->param;

	if (argument->position < 0) {
		spell_name(param->name, label);
		return label;
	}
	snprintf(label, WORD_SIZE, "%s", param->traits & CLI_MEBIBYTES ? "size_in_mib" : param->name);
	for (char *letter = label; *letter; letter++)
		*letter = (char)toupper((unsigned char)*letter);
	return label;
}

/* Returns how many different flags match. Older scripts write _ for -. */
static size_t find_flag(const struct parser *parser, const char *flag, bool may_be_cut, struct match *match)
{
	struct spelling spellings[MAX_SPELLINGS];
	char wanted[WORD_SIZE + 8];
	size_t found = 0;

	if (flag[1] == '-')
		spell_name(flag + 2, wanted);
	else
		snprintf(wanted, sizeof(wanted), "%s", flag);
	for (const struct argument *argument = parser->arguments;
	     argument < parser->arguments + parser->count; argument++) {
		for (size_t i = 0, count = argument_spellings(argument, spellings); i < count; i++) {
			if (strncmp(spellings[i].text, wanted,
				    may_be_cut ? strlen(wanted) : sizeof(wanted)) != 0)
				continue;
			found +=
				!found || match->argument != argument || match->clears != spellings[i].clears;
			*match = (struct match){ argument, spellings[i].clears };
		}
	}
	return found;
}

static int refuse_flag(const struct parser *parser, const char *flag)
{
	struct suggestion suggestion = { .typed = flag + strspn(flag, "-") };
	char label[WORD_SIZE + 8];

	if (words_find("-s -t -r --dry-run --raw", flag) >= 0)
		return error_set(parser->error, -EINVAL,
				 "there is no flag %s; heddlectl's own option goes before the command", flag);
	for (size_t i = 0; i < parser->count; i++) {
		if (parser->arguments[i].position < 0)
			suggestion_offer(&suggestion, parser->arguments[i].param->name);
	}
	if (!suggestion.best)
		return error_set(parser->error, -EINVAL, "there is no flag %s; see --help", flag);
	spell_name(suggestion.best, label);
	return error_set(parser->error, -EINVAL, "there is no flag %s; did you mean %s?", flag, label);
}

static json_t *place_of(const struct parser *parser, const struct argument *argument)
{
	return argument->group ? json_object_get(parser->params, argument->group->name) : parser->params;
}

/* Takes over `value`. A list or a free-form object that is given again grows. */
static int store(struct parser *parser, const struct argument *argument, json_t *value)
{
	if (argument->group && !place_of(parser, argument))
		json_object_set_new(parser->params, argument->group->name, json_object());

	json_t *place = place_of(parser, argument);
	json_t *earlier = json_object_get(place, argument->param->name);
	int result;

	if (json_is_array(earlier))
		result = json_array_extend(earlier, value);
	else if (json_is_object(earlier) && !argument->param->members)
		result = json_object_update(earlier, value);
	else
		result = json_object_set(place, argument->param->name, value);
	json_decref(value);
	return result < 0 ? error_set_errno(parser->error, -ENOMEM, "cannot read the arguments") : 0;
}

static int store_text(struct parser *parser, const struct argument *argument, const char *text)
{
	char label[WORD_SIZE + 8];
	json_t *value;

	if (argument->param->traits & CLI_MEBIBYTES) {
		parser->mebibytes = text;
		parser->sized = argument;
		return store(parser, argument, json_integer(0));
	}
	if (value_parse(argument->param, text, &value, parser->error) < 0)
		return error_prefix(parser->error, "%s", argument_label(argument, label));
	return store(parser, argument, value);
}

static bool is_flag(const char *word)
{
	return word[0] == '-' && word[1] && !isdigit((unsigned char)word[1]);
}

/* `attached` is the value that came in the flag's own word, or NULL. */
static int apply_flag(struct parser *parser, const struct match *match, const char *flag,
		      const char *attached)
{
	if (match->argument->param->type == TYPE_BOOLEAN) {
		if (attached)
			return error_set(parser->error, -EINVAL, "%s takes no value", flag);
		return store(parser, match->argument, json_boolean(!match->clears));
	}
	if (!attached && (!*parser->next || is_flag(*parser->next)))
		return error_set(parser->error, -EINVAL, "%s needs a value", flag);
	return store_text(parser, match->argument, attached ? attached : *parser->next++);
}

static int read_letters(struct parser *parser, const char *letters)
{
	struct match match;
	int result = 0;

	for (; result == 0 && *letters; letters++) {
		char flag[] = { '-', *letters, '\0' };

		if (find_flag(parser, flag, false, &match) == 0)
			return refuse_flag(parser, flag);
		if (match.argument->param->type != TYPE_BOOLEAN)
			return apply_flag(parser, &match, flag, letters[1] ? letters + 1 : NULL);
		result = apply_flag(parser, &match, flag, NULL);
	}
	return result;
}

static int read_flag(struct parser *parser, const char *word)
{
	const char *equals = strchr(word, '=');
	bool is_long = word[1] == '-';
	char flag[WORD_SIZE];
	struct match match;

	snprintf(flag, sizeof(flag), "%.*s", (int)strcspn(word, "="), word);

	size_t found = find_flag(parser, flag, false, &match);

	if (found == 0 && is_long)
		found = find_flag(parser, flag, true, &match);
	if (found > 1)
		return error_set(parser->error, -EINVAL, "%s is the start of several flags; see --help",
				 flag);
	if (found == 1)
		return apply_flag(parser, &match, flag, equals ? equals + 1 : NULL);
	return is_long ? refuse_flag(parser, flag) : read_letters(parser, word + 1);
}

static int read_positional(struct parser *parser, const char *word)
{
	for (size_t i = 0; i < parser->count; i++) {
		if (parser->arguments[i].position == parser->positionals) {
			parser->positionals += !(parser->arguments[i].param->traits & CLI_REST);
			return store_text(parser, &parser->arguments[i], word);
		}
	}
	return error_set(parser->error, -EINVAL, "'%s' is one argument too many; see --help", word);
}

static int read_words(struct parser *parser)
{
	bool flags_ended = false;
	int result = 0;

	while (result == 0 && *parser->next) {
		const char *word = *parser->next++;

		if (flags_ended || !is_flag(word))
			result = read_positional(parser, word);
		else if (strcmp(word, "--") == 0)
			flags_ended = true;
		else if (strcmp(word, "-h") == 0 || strcmp(word, "--help") == 0)
			result = 1;
		else
			result = read_flag(parser, word);
	}
	return result;
}

static int fill_in(struct parser *parser, const struct argument *argument)
{
	const struct param *param = argument->param;
	bool is_needed =
		!argument->group || (argument->group->traits & REQUIRED) || place_of(parser, argument);
	char label[WORD_SIZE + 8];

	if (json_object_get(place_of(parser, argument), param->name))
		return 0;
	if (param->traits & CLI_SWITCH)
		return store(parser, argument, json_boolean(param->flags && param->flags[0] == '!'));
	if ((param->traits & REQUIRED) && is_needed)
		return error_set(parser->error, -EINVAL, "%s is missing; see --help",
				 argument_label(argument, label));
	return 0;
}

static int finish(struct parser *parser)
{
	int result = 0;
	json_t *blocks;

	for (size_t i = 0; result == 0 && i < parser->count; i++)
		result = fill_in(parser, &parser->arguments[i]);
	if (result < 0 || !parser->sized)
		return result;
	result = value_parse_size(parser->mebibytes, param_number(parser->params, "block_size", 0), &blocks,
				  parser->error);
	return result < 0 ? result : store(parser, parser->sized, blocks);
}

int arguments_parse(const struct method *method, char *const *words, json_t **params, struct error *error)
{
	struct parser parser = { .next = words, .params = json_object(), .error = error };

	*params = NULL;
	if (!parser.params)
		return error_set_errno(error, -ENOMEM, "cannot read the arguments");
	parser.count = arguments_list(method, parser.arguments);

	int result = read_words(&parser);

	if (result == 0)
		result = finish(&parser);
	if (result == 0)
		*params = parser.params;
	else
		json_decref(parser.params);
	return result;
}
