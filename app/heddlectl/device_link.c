/* Linux numbers disks in the order in which it finds them. udev's links name the disk, or else its place. */
#include "device_link.h"

#include <glob.h>
#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

#include "util/macros.h"
#include "util/text.h"

/* The best come first. Several namespaces or LUNs may have one model and serial number. */
static const char *const patterns[] = {
	"/dev/disk/by-id/wwn-*", "/dev/disk/by-id/nvme-eui.*", "/dev/disk/by-id/*",
	"/dev/zvol/*",		 "/dev/disk/by-path/*",
};

/* LVM's link follows from the data, which a host may overwrite, or copy to another disk. */
static bool is_link_to(const char *path, dev_t device)
{
	struct stat status;

	return !strstr(path, "/by-id/lvm-pv-uuid-") && stat(path, &status) == 0 && S_ISBLK(status.st_mode) &&
	       status.st_rdev == device;
}

/* It descends, since ZFS has a directory for each dataset above a volume. */
static bool find_link(const char *top, dev_t device, char link[PATH_MAX])
{
	char pattern[NAME_MAX];
	bool is_found = false;
	glob_t paths;

	text_copy(pattern, sizeof(pattern), top);
	while (!is_found && strlen(pattern) + sizeof("/*") <= sizeof(pattern) &&
	       glob(pattern, 0, NULL, &paths) == 0) {
		for (size_t i = 0; !is_found && i < paths.gl_pathc; i++) {
			is_found = is_link_to(paths.gl_pathv[i], device);
			if (is_found)
				text_copy(link, PATH_MAX, paths.gl_pathv[i]);
		}
		globfree(&paths);
		memcpy(pattern + strlen(pattern), "/*", sizeof("/*"));
	}
	return is_found;
}

void device_link(const char *path, char link[PATH_MAX])
{
	const size_t prefix = strlen("/dev/");
	struct stat status;

	text_copy(link, PATH_MAX, path);
	if (strncmp(path, "/dev/", prefix) != 0 || strchr(path + prefix, '/') || lstat(path, &status) < 0 ||
	    !S_ISBLK(status.st_mode))
		return;
	for (size_t i = 0; i < ARRAY_SIZE(patterns); i++) {
		if (find_link(patterns[i], status.st_rdev, link))
			return;
	}
}
