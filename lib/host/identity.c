/* Which host we are: the NQN and the ID that Connect carries. */
#include "host/identity.h"

#include <linux/magic.h>
#include <stdio.h>
#include <string.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "util/file.h"
#include "util/text.h"

#define HOST_NQN_FILE "/etc/nvme/hostnqn"
#define HOST_ID_FILE "/etc/nvme/hostid"
#define MACHINE_ID_FILE "/etc/machine-id"

/* Without the file there is a default. If it only could not be read, that would make us another host. */
static bool read_identity_file(char *line, size_t size, const char *path, struct error *error)
{
	int result = text_read_line(line, size, path);

	if (file_error_may_pass(result))
		error_format_errno(error, result, "cannot read %s", path);
	return result == 0 && line[0];
}

/* A file of a container's image, as opposed to one that is mounted into the container. */
static bool is_in_image(const char *path)
{
	struct statfs file_system;

	return statfs(path, &file_system) == 0 && file_system.f_type == OVERLAYFS_SUPER_MAGIC;
}

/* Every container of an image has its files, and a reservation must keep them apart. */
static void add_host_name(struct uuid *uuid)
{
	char name[sizeof(uuid->bytes) + 256] = "";

	memcpy(name, uuid->bytes, sizeof(uuid->bytes));
	gethostname(name + sizeof(uuid->bytes), sizeof(name) - sizeof(uuid->bytes) - 1);
	*uuid = uuid_derive(name, sizeof(name));
}

/* The same in every process, so that allow lists and reservations outlive the application. */
static void derive_host_nqn(char nqn[HEDDLE_NQN_SIZE], const char **source, struct error *error)
{
	char machine[256] = "";
	char name[sizeof(machine) + 16];
	char text[UUID_TEXT_SIZE];

	if (read_identity_file(machine, sizeof(machine), MACHINE_ID_FILE, error))
		*source = MACHINE_ID_FILE;
	else
		gethostname(machine, sizeof(machine) - 1);
	snprintf(name, sizeof(name), "host %s", machine);

	struct uuid uuid = uuid_derive(name, strlen(name));

	uuid_to_text(&uuid, text);
	snprintf(nqn, HEDDLE_NQN_SIZE, NVME_UUID_NQN_PREFIX "%s", text);
}

/*
 * Linux refuses one host ID under two names, and so may targets: the machine's ID goes with its name only.
 * `source` becomes the file from which the ID follows, if there is one.
 */
static bool read_machine_identity(char nqn[HEDDLE_NQN_SIZE], struct uuid *uuid, const char **source,
				  struct error *error)
{
	char text[2 * UUID_TEXT_SIZE];

	if (!read_identity_file(nqn, HEDDLE_NQN_SIZE, HOST_NQN_FILE, error)) {
		derive_host_nqn(nqn, source, error);
		return false;
	}

	bool has_uuid =
		read_identity_file(text, sizeof(text), HOST_ID_FILE, error) && uuid_from_text(uuid, text);

	*source = has_uuid ? HOST_ID_FILE : HOST_NQN_FILE;
	return has_uuid;
}

int host_choose_identity(char nqn[HEDDLE_NQN_SIZE], struct uuid *uuid,
			 const struct heddle_connect_options *options, const struct nvme_transport_id *id,
			 struct error *error)
{
	const char *given = options->host_nqn && options->host_nqn[0] ? options->host_nqn : id->hostnqn;
	size_t prefix = strlen(NVME_UUID_NQN_PREFIX);
	const char *source = NULL;
	bool has_uuid = false;

	error->code = 0;
	if (given[0])
		text_copy(nqn, HEDDLE_NQN_SIZE, given);
	else
		has_uuid = read_machine_identity(nqn, uuid, &source, error);
	if (error->code)
		return error->code;
	if (nvme_nqn_check(nqn, error) < 0)
		return error_prefix(error, given[0] ? "the host NQN" : HOST_NQN_FILE);
	if (options->host_id && options->host_id[0]) {
		if (!uuid_from_text(uuid, options->host_id))
			return error_set(error, -EINVAL, "the host ID \"%s\" is not a UUID",
					 options->host_id);
		return 0;
	}
	if (!has_uuid &&
	    (strncmp(nqn, NVME_UUID_NQN_PREFIX, prefix) != 0 || !uuid_from_text(uuid, nqn + prefix)))
		*uuid = uuid_derive(nqn, strlen(nqn));
	if (source && is_in_image(source))
		add_host_name(uuid);
	return 0;
}
