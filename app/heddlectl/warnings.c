/* A question that the target does not answer gives no warning. */
#include "warnings.h"

#include "schema/schema.h"
#include "space.h"
#include "util/size.h"

/* Shares of a file system that are free, as their reciprocals. */
#define NEARLY_FULL 10
#define FULL 1000

static void add(json_t *warnings, bool is_problem, const char *remedy, json_t *text)
{
	json_array_append_new(warnings, json_pack("{s:o, s:s, s:b}", "warning", text, "remedy", remedy,
						  "is_problem", is_problem));
}

static void check_state(json_t *warnings, struct client *client)
{
	struct error unused;
	json_t *state = client_query(client, "heddle_get_state", json_object(), &unused);

	if (state && !param_string(state, "state_directory"))
		add(warnings, false, "start nvmf_tgt with --state-dir DIR",
		    param_string(state, "config") ? json_sprintf("only what is in %s will outlast a restart",
								 param_string(state, "config"))
						  : json_string("nothing will outlast a restart"));
	json_decref(state);
}

static void check_mdns(json_t *warnings, struct client *client)
{
	struct error unused;
	json_t *mdns = client_query(client, "heddle_get_mdns", json_object(), &unused);

	if (param_string(mdns, "cause"))
		add(warnings, true, "fix the cause, or call nvmf_stop_mdns_prr",
		    json_string(param_string(mdns, "cause")));
	json_decref(mdns);
}

/* It matters only if the holes of its images would not fit. */
static void check_space(json_t *warnings, const json_t *space)
{
	json_t *all = space_by_file_system(space);
	char sizes[2][SIZE_TEXT_SIZE];
	json_t *row;
	size_t i;

	json_array_foreach(all, i, row) {
		int64_t size = param_number(row, "size", 0);
		int64_t free = param_number(row, "free", 0);
		int64_t holes = param_number(row, "unallocated", 0);

		if (holes > free && free < size / NEARLY_FULL)
			add(warnings, free < size / FULL, "make room, or let hosts deallocate with fstrim",
			    json_sprintf("%s is %s: it has %s free, and its images may still take %s",
					 param_string(row, "file_system"),
					 free < size / FULL ? "full" : "nearly full",
					 size_format((uint64_t)free, sizes[0]),
					 size_format((uint64_t)holes, sizes[1])));
	}
	json_decref(all);
}

json_t *warnings_collect(struct client *client, const json_t *space)
{
	json_t *warnings = json_array();

	check_space(warnings, space);
	check_mdns(warnings, client);
	check_state(warnings, client);
	return warnings;
}
