/* Help for the terminal, the reference page, and bash's completions. */
#include "help.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

#include "arguments.h"
#include "command.h"
#include "schema/missing.h"
#include "util/feature.h"

#define TERMINAL_WIDTH 80
#define HELP_COLUMN 30
#define LINE_SIZE 1024

#define append(line, ...) snprintf((line) + strlen(line), LINE_SIZE - strlen(line), __VA_ARGS__)

static void visit_all(void (*visit)(const struct method *method, void *context), void *context)
{
	for (size_t i = 0; commands[i]; i++)
		visit(&commands[i]->method, context);
	for (const struct method_group *group = schema_groups; group->title; group++) {
		for (const struct method *method = group->methods; method->name; method++)
			visit(method, context);
	}
}

/* Prints `text` from `column` on, in lines that begin at `indent`. */
static void print_wrapped(const char *text, int column, int indent)
{
	for (bool is_first = true; *(text += strspn(text, " ")); is_first = false) {
		int length = (int)strcspn(text, " ");

		if (is_first ? column > MAX(indent - 2, 0) : column + 1 + length >= TERMINAL_WIDTH) {
			putchar('\n');
			column = 0;
		}
		column +=
			printf("%*s%.*s", column < indent || !column ? indent - column : 1, "", length, text);
		text += length;
	}
	putchar('\n');
}

static void print_item(const char *name, const char *text)
{
	print_wrapped(text ? text : "", printf("  %s", name), HELP_COLUMN);
}

void help_print_overview(void)
{
	puts("Usage: heddlectl [OPTION]... COMMAND [ARGUMENT]...\n"
	     "       heddlectl [OPTION]... < FILE_OF_COMMANDS\n"
	     "Control a running nvmf_tgt. 'heddlectl COMMAND --help' explains one command.\n\nOptions");
	print_item("-s PATH",
		   "The target's socket. Default: " SCHEMA_DEFAULT_SOCKET
		   "; or, without -r and if nothing listens there, the service's " BUILT_SERVICE_SOCKET ".");
	print_item("-t SECONDS",
		   "How long to wait for an answer. Default: " STRINGIFY(CLIENT_DEFAULT_TIMEOUT) ".");
	print_item("-r COUNT",
		   "Try this many more times to connect, 0.2 s apart. If you give no -s and cannot reach the "
		   "system service, heddlectl retries the default socket for 2 s.");
	print_item("--dry-run", "Print the requests, and send nothing.");
	print_item("--raw", "Print results as rpc.py does: a name without quotes, and nothing for true.");
	print_item("--version", "Print the version.");
	puts("\nCommands");
	for (size_t i = 0; commands[i]; i++)
		print_item(commands[i]->method.name, commands[i]->method.help);
	for (const struct method_group *group = schema_groups; group->title; group++) {
		printf("\n%s\n", group->title);
		for (const struct method *method = group->methods; method->name; method++)
			print_item(method->name, method->no_effect ? "Has no effect." : method->help);
	}
}

static void describe_param(const struct param *param, char line[LINE_SIZE])
{
	char word[WORD_SIZE];
	char text[PARAM_HELP_SIZE];
	const char *help = param_help(param, text);
	const char *lead = "One of ";

	line[0] = '\0';
	if (param->traits & REQUIRED)
		append(line, "Required. ");
	if (param->refusal && param->harmless)
		append(line, "Refused, unless one of: %s. ", param->harmless);
	else if (param->refusal)
		append(line, "Refused%s. ", param->type == TYPE_STRING ? "" : " if set");
	if (param->traits & NO_EFFECT)
		append(line, "No effect. ");
	if (help)
		append(line, "%s ", help);
	if (param->type == TYPE_STRINGS)
		lead = "Some of ";
	for (const char *list = param->choices; words_next(&list, word); lead = "")
		append(line, "%s%s%s ", lead, word, *list ? "," : ".");
	if (*line)
		line[strlen(line) - 1] = '\0';
}

static void describe_argument(const struct argument *argument, char line[LINE_SIZE])
{
	static const char *const values[] = {
		[TYPE_STRING] = " TEXT", [TYPE_BOOLEAN] = "",	  [TYPE_INTEGER] = " N",
		[TYPE_OBJECT] = " JSON", [TYPE_STRINGS] = " A,B", [TYPE_OBJECTS] = " JSON",
	};
	const struct param *param = argument->param;
	struct spelling spellings[MAX_SPELLINGS];

	line[0] = '\0';
	if (argument->position >= 0) {
		argument_label(argument, line);
		return;
	}
	for (size_t i = 0, count = argument_spellings(argument, spellings); i < count; i++)
		append(line, "%s%s", i ? ", " : "", spellings[i].text);
	if (param->traits & CLI_SIZE)
		append(line, " SIZE");
	else
		append(line, "%s", values[param->traits & CLI_MEMBER_LIST ? TYPE_STRINGS : param->type]);
}

static void describe_usage(const struct method *method, char line[LINE_SIZE])
{
	struct argument arguments[MAX_ARGUMENTS];
	size_t count = arguments_list(method, arguments);
	char label[WORD_SIZE + 8];
	size_t positionals = 0;

	snprintf(line, LINE_SIZE, "heddlectl %s", method->name);
	for (size_t position = 0; position < count; position++) {
		for (size_t i = 0; i < count; i++) {
			if (arguments[i].position != (int)position)
				continue;
			append(line, arguments[i].param->traits & REQUIRED ? " %s" : " [%s]",
			       argument_label(&arguments[i], label));
			append(line, "%s", arguments[i].param->traits & CLI_REST ? "..." : "");
			positionals++;
		}
	}
	if (positionals < count)
		append(line, " [FLAG]...");
}

void help_print_method(const struct method *method)
{
	struct argument arguments[MAX_ARGUMENTS];
	size_t count = arguments_list(method, arguments);
	char name[LINE_SIZE];
	char text[LINE_SIZE];

	describe_usage(method, text);
	printf("Usage: %s\n", text);
	snprintf(text, sizeof(text), "%s%s%s%s", method->no_effect ? "Has no effect. " : "",
		 method->help ? method->help : "", method->result ? " Result: " : "",
		 method->result ? method->result : "");
	print_wrapped(text, 0, 0);
	if (count)
		putchar('\n');
	for (size_t i = 0; i < 2 * count; i++) {
		const struct argument *argument = &arguments[i % count];

		if ((argument->position >= 0) != (i < count))
			continue;
		describe_argument(argument, name);
		describe_param(argument->param, text);
		print_item(name, text);
	}
}

void help_print_group(const char *group)
{
	bool is_first = true;

	for (size_t i = 0; commands[i]; i++) {
		if (!command_verb(commands[i], group))
			continue;
		if (!is_first)
			putchar('\n');
		help_print_method(&commands[i]->method);
		is_first = false;
	}
}

static void print_row(const struct argument *argument)
{
	static const char *const types[] = {
		[TYPE_STRING] = "string", [TYPE_BOOLEAN] = "boolean", [TYPE_INTEGER] = "integer",
		[TYPE_OBJECT] = "object", [TYPE_STRINGS] = "strings", [TYPE_OBJECTS] = "objects",
	};
	const struct param *param = argument->param;
	char flags[LINE_SIZE];
	char text[LINE_SIZE];

	describe_argument(argument, flags);
	describe_param(param, text);
	params_for_each(member, param->members)
		append(text, "%s`%s`%s", member == param->members ? " Members: " : "", member->name,
		       member[1].name ? ", " : ".");
	printf("| `%s%s%s` | %s | `%s` | %s |\n", argument->group ? argument->group->name : "",
	       argument->group ? "." : "", param->name, types[param->type], flags, text);
}

static void print_section(const struct method *method)
{
	struct argument arguments[MAX_ARGUMENTS];
	size_t count = arguments_list(method, arguments);
	char usage[LINE_SIZE];

	describe_usage(method, usage);
	printf("\n### %s\n\n%s%s", method->name, method->no_effect ? "Has no effect. " : "", method->help);
	if (!method_allows(method, PHASE_RUNTIME))
		printf(" Only in the start-up phase.");
	if (method->old_name)
		printf(" Older name: `%s`.", method->old_name);
	if (method->result)
		printf("\n\nResult: %s", method->result);
	printf("\n\n    %s\n", usage);
	if (count)
		puts("\n| Parameter | Type | heddlectl | Meaning |\n|---|---|---|---|");
	for (size_t i = 0; i < count; i++)
		print_row(&arguments[i]);
}

static void print_missing(void)
{
	puts("\n## SPDK's methods that Heddle lacks\n\n"
	     "These are of every release since 20.01. A call fails with -32601, unless it is marked as "
	     "skipped.\n"
	     "Then it succeeds with a notice, also in a file or a script.\n\n"
	     "| Why | Methods |\n|---|---|");
	for (const struct missing_group *group = missing_groups; group->methods; group++)
		printf("| %s%c%s | %s |\n", group->is_skipped ? "Skipped. " : "", toupper(group->reason[0]),
		       group->reason + 1, group->methods);
}

void help_print_reference(void)
{
	puts("# RPC reference\n\n"
	     "`heddlectl --reference > doc/rpc.md` makes this page from the methods' descriptors.\n"
	     "A method returns `true` unless a result is given. `a.b` is the member `b` of the object `a`.\n"
	     "[Configuration](configuration.md) describes the socket, its limits and its errors.\n");
	for (const struct method_group *group = schema_groups; group->title; group++) {
		printf("- **%s**:", group->title);
		for (const struct method *method = group->methods; method->name; method++)
			printf(" [%s](#%s)%c", method->name, method->name, method[1].name ? ',' : '\n');
	}
	for (const struct method_group *group = schema_groups; group->title; group++) {
		printf("\n## %s\n", group->title);
		for (const struct method *method = group->methods; method->name; method++)
			print_section(method);
	}
	print_missing();
}

static void print_name(const struct method *method, void *unused)
{
	puts(method->name);
}

void help_print_completions(const struct method *method, const char *last)
{
	struct argument arguments[MAX_ARGUMENTS];
	struct spelling spellings[MAX_SPELLINGS];
	char flags[MAX_ARGUMENTS * LINE_SIZE / 8] = "--help\n";

	if (!method) {
		visit_all(print_name, NULL);
		return;
	}
	for (size_t i = 0, count = arguments_list(method, arguments); i < count; i++) {
		const struct param *param = arguments[i].param;

		for (size_t j = 0, ways = argument_spellings(&arguments[i], spellings); j < ways; j++) {
			if (param->type != TYPE_BOOLEAN && strcmp(spellings[j].text, last) == 0) {
				puts(param->choices ? param->choices : "");
				return;
			}
			if (spellings[j].text[1] == '-')
				snprintf(flags + strlen(flags), sizeof(flags) - strlen(flags), "%s\n",
					 spellings[j].text);
		}
	}
	fputs(flags, stdout);
}

static void offer_names(const struct method *method, void *suggestion)
{
	suggestion_offer(suggestion, method->name);
	if (method->old_name)
		suggestion_offer(suggestion, method->old_name);
}

const char *help_suggest(const char *typed)
{
	/* What other programs call it. */
	static const char *const synonyms[][2] = {
		{ "list ls show info", "status" },
		{ "grow extend", "resize" },
		{ "stop shutdown quit", "spdk_kill_instance SIGTERM" },
		{ "reload", "apply" },
		{ "version", "--version" },
		{ "clear_config clear", "unexport --all" },
	};
	struct suggestion suggestion = { .typed = typed };

	for (size_t i = 0; i < ARRAY_SIZE(synonyms); i++) {
		if (words_find(synonyms[i][0], typed) >= 0)
			return synonyms[i][1];
	}
	visit_all(offer_names, &suggestion);
	return suggestion.best;
}
