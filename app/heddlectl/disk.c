/* The derived names never change, since hosts know their disks by them. */
#include "disk.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "schema/schema.h"
#include "util/text.h"
#include "util/uuid.h"

static struct uuid derive_uuid(const char *salt, const char *path)
{
	char text[PATH_MAX + NAME_SIZE];

	snprintf(text, sizeof(text), "%s%s", salt, path);
	return uuid_derive(text, strlen(text));
}

/* The file's name, and digits that depend on its whole path. unexport finds the bdev by it. */
void name_bdev(struct disk *disk)
{
	char digits[UUID_TEXT_SIZE];
	struct uuid uuid = derive_uuid("", disk->path);

	uuid_to_text(&uuid, digits);
	snprintf(disk->bdev, sizeof(disk->bdev), "%.40s-%.8s", basename(disk->path), digits);
	for (char *letter = disk->bdev; *letter; letter++) {
		bool is_plain = isalnum((unsigned char)*letter) || strchr(PLAIN_PUNCTUATION, *letter);

		*letter = is_plain ? (char)tolower((unsigned char)*letter) : '_';
	}
}

/*
 * The UUID form is the specification's for whoever owns no domain. The machine is part of the UUID, because a
 * host that saw the same NQN on two machines would take them for two paths to one disk.
 */
void name_subsystem(struct disk *disk, const char *nqn)
{
	char machine[NAME_SIZE];
	char text[UUID_TEXT_SIZE];

	if (text_read_line(machine, sizeof(machine), "/etc/machine-id") < 0 || !*machine)
		gethostname(machine, sizeof(machine) - 1);
	machine[sizeof(machine) - 1] = '\0';

	struct uuid uuid = derive_uuid(machine, disk->path);

	text_from_bytes(text, uuid.bytes, sizeof(uuid.bytes));
	text_copy(disk->serial, sizeof(disk->serial), text);
	uuid_to_text(&uuid, text);
	snprintf(disk->nqn, sizeof(disk->nqn), "%s%s", nqn ? nqn : NVME_UUID_NQN_PREFIX, nqn ? "" : text);
}

/* The parameters of the first saved call of `method` in which the string at `object`.`name` is `wanted`. */
const json_t *find_call(const json_t *config, size_t *position, const char *method, const char *object,
			const char *name, const char *wanted)
{
	while (*position < json_array_size(config)) {
		const json_t *entry = json_array_get(config, (*position)++);
		const json_t *params = json_object_get(entry, "params");
		const char *found = param_string(object ? json_object_get(params, object) : params, name);

		if (found && strcmp(found, wanted) == 0 && strcmp(param_string(entry, "method"), method) == 0)
			return params;
	}
	return NULL;
}

/* The saved configuration has pending objects too. */
int fetch_config(struct client *client, json_t **config, struct error *error)
{
	static const char *const sections[] = { "bdev", "nvmf" };
	int result = 0;

	*config = json_array();
	for (size_t i = 0; result == 0 && i < ARRAY_SIZE(sections); i++) {
		json_t *section = client_query(client, "framework_get_config",
					       json_pack("{s:s}", "name", sections[i]), error);

		if (!section)
			result = error->code;
		else if (json_array_extend(*config, section) < 0)
			result = error_set_errno(error, -ENOMEM, "cannot keep the configuration");
		json_decref(section);
	}
	return result;
}

const char *find_nqn(const json_t *config, const char *bdev)
{
	return param_string(
		find_call(config, &(size_t){ 0 }, "nvmf_subsystem_add_ns", "namespace", "bdev_name", bdev),
		"nqn");
}

const json_t *find_bdev(const json_t *config, const char *name)
{
	return name ? find_call(config, &(size_t){ 0 }, "bdev_aio_create", NULL, "name", name) : NULL;
}

/* Its path may have changed, so only the forms of its name and its subsystem's serial number tell. */
bool is_export(const json_t *config, const json_t *bdev)
{
	const char *name = param_string(bdev, "name");
	const char *digits = name ? strrchr(name, '-') : NULL;
	const char *nqn = digits ? find_nqn(config, name) : NULL;
	const json_t *subsystem =
		nqn ? find_call(config, &(size_t){ 0 }, "nvmf_create_subsystem", NULL, "nqn", nqn) : NULL;
	const char *serial = param_string(subsystem, "serial_number");

	return serial && strspn(serial, "0123456789ABCDEF") == SERIAL_LENGTH &&
	       strspn(digits + 1, "0123456789abcdef") == 8 && strlen(digits + 1) == 8;
}

/* The bdev of the export that serves the disk which is at the path now, or NULL. */
const json_t *find_by_filename(const json_t *config, const struct disk *disk)
{
	const char *const filenames[] = { disk->path, disk->filename };
	const json_t *bdev;

	for (size_t i = 0; i < ARRAY_SIZE(filenames); i++) {
		for (size_t position = 0; (bdev = find_call(config, &position, "bdev_aio_create", NULL,
							    "filename", filenames[i]));) {
			if (is_export(config, bdev))
				return bdev;
		}
	}
	return NULL;
}
