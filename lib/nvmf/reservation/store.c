/* Reservations through power loss. */
#include "nvmf/reservation/store.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "nvmf/namespace.h"
#include "schema/json_memory.h"
#include "util/file.h"
#include "util/log.h"
#include "util/text.h"

#define MAX_FILE_SIZE (64 * KIB)

/* Keys use all 64 bits, which jansson's integers lack. So numbers are put in quotes before it sees them. */
static char *quote_numbers(const char *text, size_t length)
{
	char *quoted = malloc(3 * length + 1);
	bool in_string = false;
	size_t used = 0;

	if (!quoted)
		return NULL;
	for (size_t i = 0; i < length; i++) {
		bool digit = !in_string && isdigit((unsigned char)text[i]);

		if (digit && (i == 0 || !isdigit((unsigned char)text[i - 1])))
			quoted[used++] = '"';
		quoted[used++] = text[i];
		if (digit && !isdigit((unsigned char)text[i + 1]))
			quoted[used++] = '"';
		in_string ^= text[i] == '"';
	}
	quoted[used] = '\0';
	return quoted;
}

static bool read_registrants(json_t *array, struct reservation_state *state)
{
	json_t *entry;
	size_t index;

	if (!json_is_array(array) || json_array_size(array) > RESERVATION_MAX_REGISTRANTS)
		return false;
	json_array_foreach(array, index, entry) {
		struct registrant registrant;
		const char *host;
		const char *key;

		if (json_unpack(entry, "{s:s, s:s}", "rkey", &key, "host_uuid", &host) < 0 ||
		    !text_to_number(key, UINT64_MAX, &registrant.key) ||
		    !uuid_from_text(&registrant.hostid, host) || reservation_find(state, &registrant.hostid))
			return false;
		state->registrants[state->count++] = registrant;
	}
	return true;
}

static bool read_state(json_t *root, struct reservation_state *state, struct uuid *disk)
{
	const char *type_text = "0";
	const char *holder = "";
	const char *disk_text;
	json_t *registrants;
	int persists = 0;
	uint64_t type;

	if (json_unpack(root, "{s?b, s?s, s?s, s:s, s:o}", "ptpl", &persists, "rtype", &type_text,
			"holder_uuid", &holder, "bdev_uuid", &disk_text, "registrants", &registrants) < 0)
		return false;
	if (!persists)
		return true;
	if (!text_to_number(type_text, NVME_RTYPE_EXCLUSIVE_ACCESS_ALL_REGISTRANTS, &type) ||
	    !uuid_from_text(disk, disk_text) || !read_registrants(registrants, state))
		return false;
	state->persists = true;
	state->type = (enum nvme_reservation_type)type;
	if (type >= NVME_RTYPE_WRITE_EXCLUSIVE_ALL_REGISTRANTS)
		return state->count > 0;
	return type == NVME_RTYPE_NONE ||
	       (uuid_from_text(&state->holder, holder) && reservation_find(state, &state->holder));
}

static int parse(const char *text, size_t length, struct reservation_state *state, struct uuid *disk)
{
	char *quoted = quote_numbers(text, length);

	if (!quoted)
		return -ENOMEM;

	unsigned int failures = json_memory_failures();
	json_t *root;
	bool valid = json_memory_parse(quoted, strlen(quoted), JSON_REJECT_DUPLICATES, &root, NULL) == 0 &&
		     read_state(root, state, disk);

	json_decref(root);
	free(quoted);
	if (valid)
		return 0;
	return failures == json_memory_failures() ? -EINVAL : -ENOMEM;
}

/*
 * A file in the state directory is made for one namespace and goes with it, so its reservations follow that
 * to a new UUID: a host that was shut out stays so. A file that the user has named may be another disk's.
 */
static int check_owner(const struct namespace *ns, const struct uuid *disk, struct error *error)
{
	const char *name = basename(ns->options.ptpl_file);
	char saved[UUID_TEXT_SIZE];
	char own[UUID_TEXT_SIZE];
	struct uuid unused;

	if (strncmp(name, NAMESPACE_RESERVATIONS_PREFIX, strlen(NAMESPACE_RESERVATIONS_PREFIX)) == 0 &&
	    uuid_from_text(&unused, name + strlen(NAMESPACE_RESERVATIONS_PREFIX)))
		return 0;
	uuid_to_text(disk, saved);
	uuid_to_text(&ns->options.uuid, own);
	return error_set(
		error, -EINVAL,
		"%s holds the reservations of another disk, %s, than bdev %s, which is %s; remove the "
		"file if that disk is gone, or give another ptpl_file",
		ns->options.ptpl_file, saved, ns->bdev->name, own);
}

int reservation_load(const struct namespace *ns, struct reservation_state *state, struct error *error)
{
	const char *path = ns->options.ptpl_file;
	struct uuid disk;
	size_t length;
	char *text;

	if (file_read(path, MAX_FILE_SIZE, &text, &length, error) < 0)
		return error->code == -ENOENT ? file_check_replaceable(path, error) : error->code;

	/* SPDK empties the file when persistence is turned off. */
	int result = length > 0 ? parse(text, length, state, &disk) : 0;

	free(text);
	if (result == -ENOMEM)
		return error_set_errno(error, result, "cannot read the reservations in %s", path);
	if (result < 0)
		return error_set(error, result,
				 "cannot read the reservations in %s; repair or remove the file", path);
	if (!state->persists || uuid_equal(&disk, &ns->bdev->uuid) || uuid_equal(&disk, &ns->options.uuid))
		return 0;
	/* Only a disk that forgets its data at every start has a new, random UUID each time. */
	if (!ns->bdev->uuid_is_random && !ns->bdev->is_recreated_empty)
		return check_owner(ns, &disk, error);
	log_warning("%s holds the reservations of an earlier disk; bdev %s starts with none", path,
		    ns->bdev->name);
	*state = (struct reservation_state){ 0 };
	return 0;
}

static void print_state(FILE *stream, const struct uuid *disk, const struct reservation_state *state)
{
	bool shared = state->type >= NVME_RTYPE_WRITE_EXCLUSIVE_ALL_REGISTRANTS;
	const struct registrant *holder =
		shared ? state->registrants : reservation_find(state, &state->holder);
	char uuid[UUID_TEXT_SIZE];

	uuid_to_text(disk, uuid);
	fprintf(stream, "{\"ptpl\":%s,\"bdev_uuid\":\"%s\",", state->persists ? "true" : "false", uuid);
	if (state->persists && state->type != NVME_RTYPE_NONE) {
		uuid_to_text(&holder->hostid, uuid);
		fprintf(stream, "\"rtype\":%u,\"crkey\":%" PRIu64 ",\"holder_uuid\":\"%s\",", state->type,
			holder->key, uuid);
	}
	fputs("\"registrants\":[", stream);
	for (unsigned int i = 0; state->persists && i < state->count; i++) {
		uuid_to_text(&state->registrants[i].hostid, uuid);
		fprintf(stream, "%s{\"rkey\":%" PRIu64 ",\"host_uuid\":\"%s\"}", i ? "," : "",
			state->registrants[i].key, uuid);
	}
	fputs("]}\n", stream);
}

int reservation_save(const struct namespace *ns, const struct reservation_state *state, struct error *error)
{
	char *text = NULL;
	size_t length;
	FILE *stream = open_memstream(&text, &length);
	bool printed = false;

	if (stream) {
		print_state(stream, &ns->options.uuid, state);
		printed = !ferror(stream);
		printed &= fclose(stream) == 0 && text;
	}

	int result = printed ? file_replace(ns->options.ptpl_file, text, length, error)
			     : error_set_errno(error, -ENOMEM, "cannot write %s", ns->options.ptpl_file);

	free(text);
	return result;
}
