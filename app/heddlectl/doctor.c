/* doctor: checks the machine and the running target, and gives the remedy for each finding. */
#include "doctor.h"

#include <errno.h>
#include <limits.h>
#include <stdarg.h>
#include <strings.h>

#include "arrays.h"
#include "bdev_info.h"
#include "command.h"
#include "host_keys.h"
#include "status_pools.h"
#include "util/text.h"
#include "warnings.h"

static void print_finding(const char *verdict, const char *check, const char *remedy, const char *format,
			  va_list arguments)
{
	char text[DOCTOR_TEXT_SIZE];
	char escaped[DOCTOR_TEXT_SIZE];

	vsnprintf(text, sizeof(text), format, arguments);
	text_escape(escaped, sizeof(escaped), text);
	printf("%-8s %-15s %s\n", verdict, check, escaped);
	if (remedy) {
		text_escape(escaped, sizeof(escaped), remedy);
		printf("%-8s %-15s Remedy: %s\n", "", "", escaped);
	}
}

void exam_pass(const char *check, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_finding("ok", check, NULL, format, arguments);
	va_end(arguments);
}

void exam_note(const char *check, const char *remedy, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_finding("note", check, remedy, format, arguments);
	va_end(arguments);
}

void exam_problem(struct exam *exam, const char *check, const char *remedy, const char *format, ...)
{
	va_list arguments;

	exam->problems++;
	va_start(arguments, format);
	print_finding("PROBLEM", check, remedy, format, arguments);
	va_end(arguments);
}

const char *exam_read(const struct exam *exam, char line[DOCTOR_TEXT_SIZE], const char *format, ...)
{
	char path[PATH_MAX];
	char whole[PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	snprintf(whole, sizeof(whole), "%s%s", exam->root, path);
	text_read_line(line, DOCTOR_TEXT_SIZE, whole);
	return line;
}

bool exam_listens_on(const struct exam *exam, const char *trtype)
{
	json_t *subsystem;
	json_t *address;
	size_t i;
	size_t j;

	json_array_foreach(exam->subsystems, i, subsystem) {
		json_array_foreach(json_object_get(subsystem, "listen_addresses"), j, address) {
			if (param_string(address, "trtype") &&
			    strcasecmp(param_string(address, "trtype"), trtype) == 0)
				return true;
		}
	}
	return false;
}

const char *exam_pci_address(const json_t *bdev)
{
	const json_t *paths = json_object_get(json_object_get(bdev, "driver_specific"), "nvme");

	return param_string(json_array_get(paths, 0), "pci_address");
}

static void check_pending(struct exam *exam, const json_t *pending)
{
	json_t *object;
	size_t i;

	json_array_foreach(pending, i, object)
		exam_problem(exam, "target",
			     "fix the cause, and the target restores it by itself; or delete the object",
			     "%s is pending: %s", param_string(object, "object"),
			     param_string(object, "cause"));
}

static void check_faults(struct exam *exam)
{
	json_t *bdev;
	size_t i;

	json_array_foreach(exam->bdevs, i, bdev) {
		const char *fault = bdev_info_string(bdev, "fault");

		if (fault)
			exam_problem(exam, "target", NULL, "%s", fault);
	}
}

static void check_keys(struct exam *exam, const json_t *keyring)
{
	const char *missing[HOST_KEYS];
	json_t *subsystem;
	json_t *host;
	size_t i;
	size_t j;

	json_array_foreach(exam->subsystems, i, subsystem) {
		json_array_foreach(json_object_get(subsystem, "hosts"), j, host) {
			size_t count = host_missing_keys(host, keyring, missing);

			for (size_t key = 0; key < count; key++)
				exam_problem(exam, "target",
					     "restore the key's file, or give the host another key with "
					     "nvmf_subsystem_set_keys",
					     "host %s of %s needs the key %s, which is not in the keyring",
					     param_string(host, "nqn"), param_string(subsystem, "nqn"),
					     missing[key]);
		}
	}
}

static void check_warnings(struct exam *exam, struct client *client)
{
	struct error unused;
	json_t *space = client_query(client, "heddle_get_space", json_object(), &unused);
	json_t *warnings = warnings_collect(client, space);
	json_t *warning;
	size_t i;

	json_array_foreach(warnings, i, warning) {
		if (param_boolean(warning, "is_problem", false))
			exam_problem(exam, "target", param_string(warning, "remedy"), "%s",
				     param_string(warning, "warning"));
		else
			exam_note("target", param_string(warning, "remedy"), "%s",
				  param_string(warning, "warning"));
	}
	json_decref(warnings);
	json_decref(space);
}

static void ask_target(struct exam *exam, struct client *client)
{
	struct error error;
	json_t *reactor;
	size_t i;

	exam->reactors = client_query(client, "framework_get_reactors", json_object(), &error);
	if (!exam->reactors) {
		exam_note("target", "start nvmf_tgt, or name its socket with -s, to have it checked too",
			  "only the machine and this shell's limits are checked: %s", error.message);
		return;
	}
	snprintf(exam->process, sizeof(exam->process), "%d", (int)param_number(exam->reactors, "pid", 0));
	json_array_foreach(json_object_get(exam->reactors, "reactors"), i, reactor)
		CPU_SET(param_number(reactor, "lcore", 0), &exam->cores);
	exam->subsystems = client_query(client, "nvmf_get_subsystems", json_object(), &error);
	exam->bdevs = client_query(client, "bdev_get_bdevs", json_object(), &error);
	exam->transports = client_query(client, "nvmf_get_transports", json_object(), &error);
	exam_pass("target", "process %s answers, with %d reactor%s", exam->process, CPU_COUNT(&exam->cores),
		  CPU_COUNT(&exam->cores) == 1 ? "" : "s");

	json_t *pending = client_query(client, "heddle_get_pending", json_object(), &error);
	json_t *keyring = client_query(client, "keyring_get_keys", json_object(), &error);
	json_t *counters = client_query(client, "heddle_get_counters", json_object(), &error);

	check_pending(exam, pending);
	check_faults(exam);
	check_arrays(exam, client);
	check_keys(exam, keyring);
	check_io(exam, counters);
	json_decref(counters);
	check_warnings(exam, client);
	check_pools(exam, client);
	json_decref(keyring);
	json_decref(pending);
}

static int doctor(struct client *client, const json_t *params, struct error *error)
{
	const char *root = param_string(params, "root");
	struct exam exam = { .root = root ? root : "", .process = "self" };
	char line[DOCTOR_TEXT_SIZE];

	if (!*exam_read(&exam, line, "/proc/meminfo"))
		return error_set(error, -ENOENT, "there is no %s/proc/meminfo to read", exam.root);
	ask_target(&exam, client);
	check_machine(&exam);
	check_placement(&exam);
	json_decref(exam.reactors);
	json_decref(exam.subsystems);
	json_decref(exam.bdevs);
	json_decref(exam.transports);
	if (exam.problems > 0)
		return error_set(error, -EINVAL, "%u problem%s", exam.problems, exam.problems > 1 ? "s" : "");
	return 0;
}

const struct command command_doctor = {
	{ "doctor", .help = "Check the machine and the running target. It fails if it finds a problem.",
	  .params = PARAMS(PARAM_STRING(
		  "root", NULL, "Where the machine's /proc, /sys and /dev are, as in a container.")) },
	doctor,
};
