/* heddlectl: any RPC method with rpc.py's command lines, and a few commands for people. */
#include <errno.h>
#include <getopt.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "arguments.h"
#include "command.h"
#include "disk_paths.h"
#include "help.h"
#include "schema/config.h"
#include "schema/descriptor.h"
#include "schema/json_memory.h"
#include "schema/missing.h"
#include "script.h"
#include "util/feature.h"
#include "util/text.h"

#define LONGEST_TIMEOUT 1e9
#define EXIT_USAGE 2

const struct command *const commands[] = {
	&command_export,
	&command_unexport,
	&command_resize,
	&command_move,
	&command_status,
	&command_pool_create,
	&command_pool_list,
	&command_pool_grow,
	&command_pool_warn,
	&command_pool_attach,
	&command_pool_detach,
	&command_pool_delete,
	&command_pool_check,
	&command_volume_create,
	&command_volume_list,
	&command_volume_resize,
	&command_volume_snapshot,
	&command_volume_clone,
	&command_volume_revert,
	&command_volume_delete,
	&command_volume_backup,
	&command_volume_finish_backup,
	&command_volume_changes,
	&command_top,
	&command_trace,
	&command_doctor,
	&command_import_nvmet,
	&command_upgrade,
	&command_gen_key,
	&command_diff,
	&command_apply,
	&command_save_config,
	&command_load_config,
	&command_save_subsystem_config,
	&command_load_subsystem_config,
	NULL,
};

static struct client client = { .timeout = CLIENT_DEFAULT_TIMEOUT };
static bool prints_raw;

void complain(const char *format, ...)
{
	char text[2 * ERROR_MESSAGE_SIZE];
	char escaped[4 * ERROR_MESSAGE_SIZE];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	text_escape(escaped, sizeof(escaped), text);
	fflush(stdout);
	fprintf(stderr, "heddlectl: %s\n", escaped);
}

static const struct command *find_command(const char *name)
{
	for (size_t i = 0; commands[i]; i++) {
		if (strcmp(commands[i]->method.name, name) == 0)
			return commands[i];
	}
	return NULL;
}

const char *command_verb(const struct command *command, const char *group)
{
	const char *name = command->method.name;
	size_t length = strlen(group);

	return strncmp(name, group, length) == 0 && name[length] == ' ' ? name + length + 1 : NULL;
}

static bool is_group(const char *word)
{
	for (size_t i = 0; commands[i]; i++) {
		if (command_verb(commands[i], word))
			return true;
	}
	return false;
}

static const struct method *find_built_in(const char *name)
{
	return find_command(name) ? &find_command(name)->method : schema_find(name);
}

/* Makes *step {"name", "params"}, or NULL if it has printed the help. */
static int read_arguments(const struct method *method, char *const *words, json_t **step, struct error *error)
{
	json_t *params;
	int result = arguments_parse(method, words, &params, error);

	if (result < 0)
		return error_prefix(error, "%s", method->name);
	if (result > 0) {
		help_print_method(method);
		return 0;
	}
	*step = json_pack("{s:s, s:o}", "name", method->name, "params", params);
	return *step ? 0 : error_set_errno(error, -ENOMEM, "%s", method->name);
}

/* For a command of two words, such as "pool create". Without the second word, all of them are explained. */
static int read_group_command(char *const *words, json_t **step, struct error *error)
{
	struct suggestion suggestion = { .typed = words[1] };
	const char *verb;

	if (!words[1] || words_find("-h --help help", words[1]) >= 0) {
		help_print_group(words[0]);
		return 0;
	}
	for (size_t i = 0; commands[i]; i++) {
		if (!(verb = command_verb(commands[i], words[0])))
			continue;
		if (strcmp(verb, words[1]) == 0)
			return read_arguments(&commands[i]->method, words + 2, step, error);
		suggestion_offer(&suggestion, verb);
	}
	if (suggestion.best)
		return error_set(error, -EINVAL, "there is no command '%s %s'; did you mean '%s %s'?",
				 words[0], words[1], words[0], suggestion.best);
	return error_set(error, -EINVAL, "there is no command '%s %s'; '%s --help' lists them", words[0],
			 words[1], words[0]);
}

/* A name that is not built in may be that of a loaded module's method. */
static int read_command(char *const *words, json_t **step, struct error *error)
{
	const struct method *built_in = find_built_in(words[0]);
	struct method fetched = { 0 };
	int result;

	*step = NULL;
	if (built_in)
		return read_arguments(built_in, words + 1, step, error);
	if (is_group(words[0]))
		return read_group_command(words, step, error);

	if (missing_is_skipped(words[0])) {
		complain("%s " MISSING_SKIP_NOTICE, words[0]);
		return 0;
	}

	json_t *descriptor =
		client_query(&client, "heddle_get_descriptor", json_pack("{s:s}", "name", words[0]), error);
	const char *suggestion = help_suggest(words[0]);

	if (descriptor && descriptor_from_json(descriptor, &fetched) == 0)
		result = read_arguments(&fetched, words + 1, step, error);
	else if (!descriptor &&
		 (strstr(words[0], RBD_METHOD_PREFIX) == words[0] || missing_check(words[0], error) < 0))
		result = error->code;
	else if (suggestion)
		result = error_set(error, -EINVAL, "there is no command '%s'; did you mean '%s'?", words[0],
				   suggestion);
	else
		result = error_set(error, -EINVAL, "there is no command '%s'; --help lists them", words[0]);
	descriptor_free(&fetched);
	json_decref(descriptor);
	return result;
}

static void print_result(const json_t *result)
{
	if (!result || (prints_raw && json_is_true(result)))
		return;
	if (prints_raw && json_is_string(result))
		fputs(json_string_value(result), stdout);
	else
		json_dumpf(result, stdout, JSON_INDENT(2) | JSON_ENCODE_ANY);
	putchar('\n');
}

static int run_step(const json_t *step, struct error *error)
{
	const char *name = param_string(step, "name");
	const struct command *command = find_command(name);
	json_t *params = json_object_get(step, "params");
	json_t *result = NULL;

	if (!command)
		disk_paths_resolve(&client, name, params);

	int code = command ? command->run(&client, params, error)
			   : client_call(&client, name, json_incref(params), &result, error);

	print_result(result);
	json_decref(result);
	return code < 0 ? error_prefix(error, "%s", name) : 0;
}

static int run_command(char *const *words)
{
	struct error error;
	json_t *step;
	int status = EXIT_SUCCESS;

	if (read_command(words, &step, &error) < 0)
		status = EXIT_USAGE;
	else if (step && run_step(step, &error) < 0)
		status = EXIT_FAILURE;
	if (status != EXIT_SUCCESS)
		complain("%s", error.message);
	json_decref(step);
	return status;
}

/* "help" is "--help", and "help COMMAND" is "COMMAND --help". */
static int run_help(char *name)
{
	static char flag[] = "--help";

	if (name && name[0] != '-')
		return run_command((char *[]){ name, flag, NULL });
	help_print_overview();
	return EXIT_SUCCESS;
}

static int read_script(char *text, json_t *steps, struct error *error)
{
	struct script script = { .next = text, .next_line = 1 };
	char *words[SCRIPT_MAX_WORDS];
	json_t *step = NULL;
	int result;

	while ((result = script_next(&script, words, error)) > 0) {
		result = script_skip_client(words, client.socket, error);
		if (result >= 0)
			result = read_command(words + result, &step, error);
		if (result == 0 && step &&
		    (json_object_set_new(step, "line", json_integer(script.line)) |
		     json_array_append_new(steps, step)))
			result = error_set_errno(error, -ENOMEM, "cannot keep the command");
		if (result < 0)
			break;
	}
	return result < 0 ? error_prefix(error, "line %d", script.line) : 0;
}

/* The whole file is read first, so that a slip in its last line does not leave half of it done. */
static int run_script(void)
{
	json_t *steps = json_array();
	int status = EXIT_SUCCESS;
	struct error error;
	char *text;

	if (config_read_text("-", &text, &error) < 0 || read_script(text, steps, &error) < 0) {
		complain("%s. Nothing was sent", error.message);
		status = EXIT_USAGE;
	}
	for (size_t i = 0; status == EXIT_SUCCESS && i < json_array_size(steps); i++) {
		const json_t *step = json_array_get(steps, i);

		if (run_step(step, &error) < 0) {
			complain("line %d: %s", (int)param_number(step, "line", 0), error.message);
			status = EXIT_FAILURE;
		}
	}
	free(text);
	json_decref(steps);
	return status;
}

static bool read_option(int code)
{
	uint64_t retries;
	char *end;

	if (code == 's') {
		client.socket = optarg;
	} else if (code == 't') {
		client.timeout = strtod(optarg, &end);
		if (*end || !(client.timeout >= 0.001 && client.timeout <= LONGEST_TIMEOUT)) {
			complain("-t is '%s', but must be a number of seconds above 0", optarg);
			return false;
		}
	} else if (code == 'r') {
		if (!text_to_number(optarg, UINT32_MAX, &retries)) {
			complain("-r is '%s', but must be a count", optarg);
			return false;
		}
		client.retries = (unsigned int)retries;
	}
	client.is_dry_run |= code == 'D';
	prints_raw |= code == 'R';
	return true;
}

/* Returns whether the option was one that only prints. */
static bool print_for_option(int code, char *const *rest)
{
	if (code == 'h')
		help_print_overview();
	else if (code == 'V')
		puts("heddlectl (Heddle) " HEDDLE_BUILD_VERSION);
	else if (code == 'M')
		help_print_reference();
	else if (code != 'C')
		return false;
	else if (!rest[0] || find_built_in(rest[0]))
		help_print_completions(rest[0] ? find_built_in(rest[0]) : NULL,
				       rest[0] && rest[1] ? rest[1] : "");
	return true;
}

static int run(int count, char **arguments)
{
	static const struct option options[] = {
		{ "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },
		{ "dry-run", no_argument, NULL, 'D' },
		{ "raw", no_argument, NULL, 'R' },
		{ "reference", no_argument, NULL, 'M' },
		{ "complete", no_argument, NULL, 'C' },
		{ 0 },
	};

	for (int code, at = 1; (code = getopt_long(count, arguments, "+:hs:t:r:", options, NULL)) != -1;
	     at = optind) {
		if (code == '?' || code == ':') {
			complain("%s %s; see --help", arguments[at],
				 code == ':' ? "needs a value" : "is no option");
			return EXIT_USAGE;
		}
		if (print_for_option(code, arguments + optind))
			return EXIT_SUCCESS;
		if (!read_option(code))
			return EXIT_USAGE;
	}
	if (optind < count && strcmp(arguments[optind], "help") == 0)
		return run_help(arguments[optind + 1]);
	if (optind < count)
		return run_command(arguments + optind);
	if (!isatty(STDIN_FILENO))
		return run_script();
	help_print_overview();
	return EXIT_USAGE;
}

int main(int count, char **arguments)
{
	json_memory_watch();

	int status = run(count, arguments);

	client_close(&client);
	if (fflush(stdout) == 0 && !ferror(stdout))
		return status;
	complain("cannot write the output: %s", strerror(errno));
	return EXIT_FAILURE;
}
