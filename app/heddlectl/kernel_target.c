/* nvmet neither locks a file nor opens a device exclusively, so only its configfs tree tells. */
#include "kernel_target.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "path_pattern.h"
#include "util/file.h"
#include "util/text.h"

#define NVMET "/sys/kernel/config/nvmet"

static bool read_attribute(const char *directory, const char *name, char value[PATH_MAX])
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/%s", directory, name);
	return text_read_line(value, PATH_MAX, path) == 0;
}

struct search {
	const char *path;
	const struct stat *status;
	struct error *error;
};

static int check_namespace(const char *namespace, void *context)
{
	const struct search *search = context;
	char value[PATH_MAX];
	struct stat status;

	if (!read_attribute(namespace, "enable", value) || strcmp(value, "1") != 0 ||
	    !read_attribute(namespace, "device_path", value) || stat(value, &status) < 0 ||
	    !file_is_same(&status, search->status))
		return 0;
	return error_set(search->error, -EBUSY,
			 "nvmet still serves %s, as %s; disable that, or run 'nvmetcli clear'", search->path,
			 namespace);
}

int kernel_target_check_unused(const char *path, const struct stat *status, struct error *error)
{
	struct search search = { path, status, error };

	if (access("/sys/module/nvmet", F_OK) == 0 && access(NVMET "/subsystems", R_OK) < 0)
		return error_set(error, -EACCES,
				 "nvmet is loaded and may still serve %s, but " NVMET
				 " cannot be read; mount configfs there, or unload nvmet",
				 path);

	int result = path_pattern_for_each(NVMET, "/subsystems/*/namespaces/*", check_namespace, &search);

	if (result == -ENOMEM)
		return error_set_errno(error, result, "cannot tell whether nvmet serves %s", path);
	return result;
}

bool kernel_target_read_key(const char *hostnqn, const char *attribute, char text[SECRET_SIZE])
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), NVMET "/hosts/%s/%s", hostnqn, attribute);
	if (text_read_line(text, SECRET_SIZE, path) == 0)
		return true;
	text[0] = '\0';
	if (access(path, F_OK) == 0)
		return false;
	/* A kernel without authentication has the host, but not the attribute. */
	*strrchr(path, '/') = '\0';
	return access(path, X_OK) == 0;
}
