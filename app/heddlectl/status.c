/* status: collects the rows of its sections, filters them, and prints them. */
#include "status.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

#include "arrays.h"
#include "command.h"
#include "device_link.h"
#include "plan.h"
#include "status_pools.h"
#include "table.h"
#include "util/size.h"

#define MAX_COLUMNS 12

/* In the order in which they are printed. */
static const struct status_section *const sections[] = {
	&status_subsystems,
	&status_namespaces,
	&status_listeners,
	&status_allowed_hosts,
	&status_controllers,
	&status_limits,
	&status_pools,
	&status_images,
	&status_file_systems,
	&status_arrays,
	&status_moves,
	/* What needs attention comes last, next to the prompt. */
	&status_pending,
	&status_failing,
	&status_unloaded_pools,
	&status_warnings,
	&status_incidents,
};

struct filter {
	const char *text;
	char path[PATH_MAX]; /* The same as an absolute path, and as export would save it. */
	char link[PATH_MAX];
	json_t *nqns;
	json_t *bdevs;
};

void status_append(char text[STATUS_CELL_SIZE], const char *format, ...)
{
	size_t length = strlen(text);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text + length, STATUS_CELL_SIZE - length, format, arguments);
	va_end(arguments);
}

const char *status_format_size(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	const json_t *bytes = json_object_get(row, member);

	return json_is_integer(bytes) ? size_format((uint64_t)json_integer_value(bytes), text) : NULL;
}

static const char *format_plain(const json_t *row, const char *member, char text[STATUS_CELL_SIZE])
{
	const json_t *value = json_object_get(row, member);

	if (json_is_string(value))
		status_append(text, "%s", json_string_value(value));
	if (json_is_integer(value))
		status_append(text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
	for (size_t i = 0; json_is_string(json_array_get(value, i)); i++)
		status_append(text, "%s%s", i ? ", " : "", json_string_value(json_array_get(value, i)));
	return *text ? text : NULL;
}

static bool print_table(const struct status_section *section, const json_t *rows, bool after_another)
{
	char texts[MAX_COLUMNS][STATUS_CELL_SIZE];
	const char *cells[MAX_COLUMNS];
	struct table table = { 0 };
	size_t count = 0;

	for (; count < MAX_COLUMNS && section->columns[count].heading; count++)
		cells[count] = section->columns[count].heading;
	table_add(&table, cells, count);
	for (size_t row = 0; row < json_array_size(rows); row++) {
		for (size_t i = 0; i < count; i++) {
			const struct status_column *column = &section->columns[i];
			status_format_fn *format = column->format ? column->format : format_plain;

			texts[i][0] = '\0';
			cells[i] = format(json_array_get(rows, row), column->member, texts[i]);
		}
		table_add(&table, cells, count);
	}
	return table_print(&table, after_another);
}

static void print_tables(const json_t *report, const char *filter)
{
	bool has_printed = false;

	for (size_t i = 0; i < ARRAY_SIZE(sections); i++) {
		if (sections[i]->is_aside && !has_printed) {
			puts(filter ? "Nothing matches. 'heddlectl status' shows all."
				    : "Nothing is exported. 'heddlectl export FILE' exports a disk.");
			has_printed = true;
		}
		has_printed |=
			print_table(sections[i], json_object_get(report, sections[i]->name), has_printed);
	}
}

/* Filtering */

static bool has_text(const struct filter *filter, json_t *row)
{
	const char *member;
	json_t *value;

	json_object_foreach(row, member, value) {
		const char *text = json_string_value(value);

		if (text && *text &&
		    (strstr(text, filter->text) || strcmp(text, filter->path) == 0 ||
		     strcmp(text, filter->link) == 0))
			return true;
	}
	return false;
}

static bool is_in(const json_t *set, const json_t *row, const char *member)
{
	return param_string(row, member) && json_object_get(set, param_string(row, member));
}

static bool has_any_of(const json_t *bdevs, const json_t *row)
{
	json_t *name;
	size_t i;

	json_array_foreach(json_object_get(row, "bdevs"), i, name) {
		if (json_is_string(name) && json_object_get(bdevs, json_string_value(name)))
			return true;
	}
	return false;
}

static void add_to(json_t *set, const json_t *row, const char *member)
{
	if (param_string(row, member))
		json_object_set_new(set, param_string(row, member), json_true());
}

/* A row that has the text brings in its whole subsystem, and that brings in the rows of its bdevs. */
static void apply_filter(json_t *report, const char *text)
{
	struct filter filter = { .text = text, .nqns = json_object(), .bdevs = json_object() };
	struct error unused;
	json_t *rows, *row;
	const char *name;
	size_t i;

	if (plan_absolute_path(text, filter.path, &unused) == 0)
		device_link(filter.path, filter.link);
	json_object_foreach(report, name, rows) {
		json_array_foreach(rows, i, row) {
			if (has_text(&filter, row))
				add_to(filter.nqns, row, "nqn");
		}
	}
	json_array_foreach(json_object_get(report, status_namespaces.name), i, row) {
		if (is_in(filter.nqns, row, "nqn"))
			add_to(filter.bdevs, row, "bdev");
	}
	json_object_foreach(report, name, rows) {
		json_t *kept = json_array();

		json_array_foreach(rows, i, row) {
			if (has_text(&filter, row) || is_in(filter.nqns, row, "nqn") ||
			    is_in(filter.bdevs, row, "bdev") || has_any_of(filter.bdevs, row) ||
			    strcmp(name, status_warnings.name) == 0)
				json_array_append(kept, row);
		}
		json_object_set_new(report, name, kept);
	}
	json_decref(filter.nqns);
	json_decref(filter.bdevs);
}

/* Collecting */

static int fetch_shared(struct status *status, struct error *error)
{
	json_t *bdevs = NULL;
	json_t *bdev;
	size_t i;

	status->subsystems = client_query(status->client, "nvmf_get_subsystems", json_object(), error);
	if (status->subsystems)
		bdevs = client_query(status->client, "bdev_get_bdevs", json_object(), error);
	if (!bdevs)
		return error->code;
	status->bdevs = json_object();
	json_array_foreach(bdevs, i, bdev)
		json_object_set(status->bdevs, param_string(bdev, "name"), bdev);
	json_decref(bdevs);
	return 0;
}

static int collect(struct client *client, json_t *report, struct error *error)
{
	struct status status = { .client = client };
	int result = fetch_shared(&status, error);

	if (result == 0)
		status.space = client_query(client, "heddle_get_space", json_object(), &(struct error){ 0 });
	for (size_t i = 0; result == 0 && i < ARRAY_SIZE(sections); i++) {
		if (json_object_set_new(report, sections[i]->name, json_array()) < 0)
			result = error_set_errno(error, -ENOMEM, "cannot keep the answers");
		else
			result = sections[i]->collect(&status, json_object_get(report, sections[i]->name),
						      error);
	}
	json_decref(status.space);
	json_decref(status.bdevs);
	json_decref(status.subsystems);
	return result;
}

json_t *status_collect_section(struct client *client, const struct status_section *section,
			       struct error *error)
{
	struct status status = { .client = client };
	json_t *rows = json_array();
	int result = rows ? fetch_shared(&status, error)
			  : error_set_errno(error, -ENOMEM, "cannot keep the answers");

	if (result < 0 || section->collect(&status, rows, error) < 0) {
		json_decref(rows);
		rows = NULL;
	}
	json_decref(status.bdevs);
	json_decref(status.subsystems);
	return rows;
}

bool status_print_section(const struct status_section *section, const json_t *rows, bool as_json)
{
	if (!as_json)
		return print_table(section, rows, false);
	json_dumpf(rows, stdout, JSON_INDENT(2));
	putchar('\n');
	return true;
}

static int run_status(struct client *client, const json_t *params, struct error *error)
{
	const char *filter = param_string(params, "filter");
	json_t *report = json_object();
	int result = collect(client, report, error);

	if (result == 0 && filter)
		apply_filter(report, filter);
	if (result == 0 && param_boolean(params, "json", false)) {
		json_dumpf(report, stdout, JSON_INDENT(2));
		putchar('\n');
	} else if (result == 0) {
		print_tables(report, filter);
	}
	json_decref(report);
	return result;
}

static const struct param status_params[] = {
	PARAM_STRING("filter", NULL,
		     "Show only the subsystems with this text in an NQN, a path, a name or an address."),
	PARAM_BOOLEAN("json", NULL, "Print one JSON object, with an array for each table."),
	{ 0 },
};

const struct command command_status = {
	{ "status", .help = "Show what is served and to whom, what is pending, and why hosts were dropped.",
	  .positionals = "filter", .params = status_params },
	run_status,
};
