/* "unexported.json" is an object with a member for each of the last paths that were unexported. */
#include "state_folder.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "schema/json_memory.h"
#include "schema/schema.h"
#include "util/file.h"
#include "util/text.h"

#define UNEXPORTED "unexported.json"
#define UNEXPORTED_KEPT 4096
#define UNEXPORTED_SIZE (32 * MIB)

int state_folder_find(struct client *client, char path[PATH_MAX], struct error *error)
{
	json_t *state = client_query(client, "heddle_get_state", json_object(), error);
	const char *found = param_string(state, "state_directory");

	text_copy(path, PATH_MAX, found ? found : "");
	json_decref(state);
	return state ? 0 : error->code;
}

void state_folder_enter(const char *folder)
{
	struct stat status;

	if (geteuid() == 0 && stat(folder, &status) == 0) {
		setfsgid(status.st_gid);
		setfsuid(status.st_uid);
	}
}

void state_folder_leave(void)
{
	setfsuid(geteuid());
	setfsgid(getegid());
}

/* A file that is missing or damaged has nothing. */
static json_t *read_unexported(const char *path)
{
	json_t *all = NULL;
	struct error unused;
	size_t length;
	char *text;

	if (file_read(path, UNEXPORTED_SIZE, &text, &length, &unused) == 0) {
		json_memory_parse(text, length, 0, &all, NULL);
		free(text);
	}
	if (json_is_object(all))
		return all;
	json_decref(all);
	return json_object();
}

static int add_unexported(const char *path, const json_t *saved, const char *uuid, bool had_keys,
			  struct error *error)
{
	const char *filename = param_string(saved, "filename");
	json_t *all = read_unexported(path);

	json_object_del(all, filename);
	json_object_set_new(all, filename,
			    json_pack("{s:s, s:s*, s:b}", "uuid", uuid, "identity",
				      param_string(saved, "identity"), "had_keys", had_keys));
	while (json_object_size(all) > UNEXPORTED_KEPT)
		json_object_del(all, json_object_iter_key(json_object_iter(all)));

	char *text = json_memory_print(all);
	int result = text ? file_replace(path, text, strlen(text), error)
			  : error_set_errno(error, -ENOMEM, "cannot write %s", path);

	free(text);
	json_decref(all);
	return result;
}

int state_folder_remember(const char *folder, const json_t *saved, const char *uuid, bool had_keys,
			  struct error *error)
{
	char path[PATH_MAX];

	if (!*folder)
		return 0;
	snprintf(path, sizeof(path), "%s/" UNEXPORTED ".lock", folder);
	state_folder_enter(folder);

	int lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	int result = lock < 0 || flock(lock, LOCK_EX) < 0
			     ? error_set_errno(error, -errno, "cannot lock %s", path)
			     : 0;

	snprintf(path, sizeof(path), "%s/" UNEXPORTED, folder);
	if (result == 0)
		result = add_unexported(path, saved, uuid, had_keys, error);
	if (lock >= 0)
		close(lock);
	state_folder_leave();
	return result;
}

static json_t *find_unexported(const char *folder, const char *filename)
{
	char path[PATH_MAX];

	if (!*folder)
		return NULL;
	snprintf(path, sizeof(path), "%s/" UNEXPORTED, folder);
	state_folder_enter(folder);

	json_t *all = read_unexported(path);
	json_t *found = json_incref(json_object_get(all, filename));

	state_folder_leave();
	json_decref(all);
	return found;
}

bool state_folder_had_keys(const char *folder, const char *filename)
{
	json_t *found = find_unexported(folder, filename);
	bool had_keys = param_boolean(found, "had_keys", false);

	json_decref(found);
	return had_keys;
}

/* A size alone does not tell one device from another. */
json_t *state_folder_recall(const char *folder, const char *filename)
{
	json_t *found = find_unexported(folder, filename);
	const char *identity = param_string(found, "identity");

	json_object_del(found, "had_keys");
	if (identity && strncmp(identity, "size:", strlen("size:")) != 0)
		return found;
	json_decref(found);
	return NULL;
}
