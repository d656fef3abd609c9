/* Which host we are: the NQN and the ID that Connect carries. */
#include "host/identity.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "util/file.h"
#include "util/text.h"

/* Without the file there is a default. If it only could not be read, that would make us another host. */
static bool read_identity_file(char *line, size_t size, const char *path, struct error *error)
{
	int result = text_read_line(line, size, path);

	if (file_error_may_pass(result))
		error_format_errno(error, result, "cannot read %s", path);
	return result == 0 && line[0];
}

/* The same in every process, so that allow lists and reservations outlive the application. */
static void derive_host_nqn(char nqn[HEDDLE_NQN_SIZE], struct error *error)
{
	char machine[256] = "";
	char name[sizeof(machine) + 16];
	char text[UUID_TEXT_SIZE];

	if (!read_identity_file(machine, sizeof(machine), "/etc/machine-id", error))
		gethostname(machine, sizeof(machine) - 1);
	snprintf(name, sizeof(name), "host %s", machine);

	struct uuid uuid = uuid_derive(name, strlen(name));

	uuid_to_text(&uuid, text);
	snprintf(nqn, HEDDLE_NQN_SIZE, NVME_UUID_NQN_PREFIX "%s", text);
}

/* Linux refuses one host ID under two names, and so may targets: the machine's ID goes with its name only. */
static bool read_machine_identity(char nqn[HEDDLE_NQN_SIZE], struct uuid *uuid, struct error *error)
{
	char text[2 * UUID_TEXT_SIZE];

	if (!read_identity_file(nqn, HEDDLE_NQN_SIZE, "/etc/nvme/hostnqn", error)) {
		derive_host_nqn(nqn, error);
		return false;
	}
	return read_identity_file(text, sizeof(text), "/etc/nvme/hostid", error) &&
	       uuid_from_text(uuid, text);
}

int host_choose_identity(char nqn[HEDDLE_NQN_SIZE], struct uuid *uuid,
			 const struct heddle_connect_options *options, const struct nvme_transport_id *id,
			 struct error *error)
{
	const char *given = options->host_nqn && options->host_nqn[0] ? options->host_nqn : id->hostnqn;
	size_t prefix = strlen(NVME_UUID_NQN_PREFIX);
	bool has_uuid = false;

	error->code = 0;
	if (given[0])
		text_copy(nqn, HEDDLE_NQN_SIZE, given);
	else
		has_uuid = read_machine_identity(nqn, uuid, error);
	if (error->code)
		return error->code;
	if (nvme_nqn_check(nqn, error) < 0)
		return error_prefix(error, given[0] ? "the host NQN" : "/etc/nvme/hostnqn");
	if (options->host_id && options->host_id[0]) {
		if (!uuid_from_text(uuid, options->host_id))
			return error_set(error, -EINVAL, "the host ID \"%s\" is not a UUID",
					 options->host_id);
	} else if (!has_uuid &&
		   (strncmp(nqn, NVME_UUID_NQN_PREFIX, prefix) != 0 || !uuid_from_text(uuid, nqn + prefix))) {
		*uuid = uuid_derive(nqn, strlen(nqn));
	}
	return 0;
}
