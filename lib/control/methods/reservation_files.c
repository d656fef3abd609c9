/* The name of a reservation file is part of the state's format, so it must never change. */
#include "control/methods/reservation_files.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "control/object.h"
#include "control/state.h"
#include "schema/schema.h"
#include "util/file.h"

bool reservation_file_name(const json_t *saved, char name[RESERVATION_FILE_NAME_SIZE])
{
	const json_t *namespace = json_object_get(saved, "namespace");
	const char *nqn = param_string(saved, "nqn");
	const char *bdev = param_string(namespace, "bdev_name");
	const char *first_bdev = param_string(namespace, "moved_from");
	char text[KEY_SIZE];

	if (!nqn || !bdev)
		return false;
	snprintf(text, sizeof(text), "%s\t%s", nqn, first_bdev ? first_bdev : bdev);

	struct uuid uuid = uuid_derive(text, strlen(text));

	uuid_to_text(&uuid, text);
	snprintf(name, RESERVATION_FILE_NAME_SIZE, NAMESPACE_RESERVATIONS_PREFIX "%s", text);
	return true;
}

/* Fails if some object may own a file whose name is unknown. */
static bool list_reservations(json_t *names)
{
	char name[RESERVATION_FILE_NAME_SIZE];

	object_for_each(object, STAGE_BDEV) {
		if (object_is_unknown(object))
			return false;
	}
	object_for_each(object, STAGE_NAMESPACE) {
		if (!reservation_file_name(object_params(object), name) ||
		    json_object_set_new(names, name, json_true()) < 0)
			return false;
	}
	return true;
}

static int remove_unless_wanted(const char *path, void *wanted)
{
	if (!json_object_get(wanted, basename(path)))
		unlink(path);
	return 0;
}

void reservation_files_sweep(void)
{
	json_t *wanted = json_object();

	if (list_reservations(wanted))
		file_for_each(state_directory(), NAMESPACE_RESERVATIONS_PREFIX, remove_unless_wanted, wanted);
	json_decref(wanted);
}
