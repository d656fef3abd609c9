/* doctor's check of the I/O that does not move. */
#include "doctor.h"
#include "in_flight.h"
#include "util/defaults.h"

#define CHECK "stuck I/O"

/* Returns whether it is stuck. */
static bool check_entry(const json_t *entry, const char *name)
{
	struct in_flight in_flight = in_flight_read(entry);

	if (in_flight.oldest < BDEV_HUNG_SECONDS)
		return false;
	exam_note(CHECK, in_flight.remedy, "%s has %d in flight; the oldest is %.0f s old, and waits for %s",
		  name, (int)in_flight.commands, in_flight.oldest, in_flight.reason);
	return true;
}

void check_io(struct exam *exam, const json_t *counters)
{
	char name[DOCTOR_TEXT_SIZE];
	bool is_stuck = false;
	json_t *entry;
	size_t i;

	json_array_foreach(json_object_get(counters, "bdevs"), i, entry) {
		if (!param_boolean(entry, "hung", false))
			continue;
		is_stuck = true;
		exam_problem(exam, CHECK,
			     "look at its device, file system or cluster, and at the kernel's log",
			     "bdev %s has hung: an I/O has had no answer for %.0f s",
			     param_string(entry, "bdev"), in_flight_read(entry).oldest);
	}
	json_array_foreach(json_object_get(counters, "namespaces"), i, entry) {
		snprintf(name, sizeof(name), "namespace %d of %s", (int)param_number(entry, "nsid", 0),
			 param_string(entry, "subnqn"));
		is_stuck |= check_entry(entry, name);
	}
	json_array_foreach(json_object_get(counters, "hosts"), i, entry) {
		snprintf(name, sizeof(name), "host %s", param_string(entry, "hostnqn"));
		is_stuck |= check_entry(entry, name);
	}
	if (counters && !is_stuck)
		exam_pass(CHECK, "no command is older than %d s", BDEV_HUNG_SECONDS);
}
