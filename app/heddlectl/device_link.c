/* Linux numbers disks in the order in which it finds them. udev's links name the disk, or else its place. */
#include "device_link.h"

#include <stdbool.h>
#include <string.h>
#include <sys/stat.h>

#include "path_pattern.h"
#include "util/macros.h"
#include "util/text.h"

/* The best come first. Several namespaces or LUNs may have one model and serial number. */
static const char *const patterns[] = {
	"/dev/disk/by-id/wwn-*", "/dev/disk/by-id/nvme-eui.*", "/dev/disk/by-id/*",
	"/dev/zvol/*",		 "/dev/disk/by-path/*",
};

struct search {
	dev_t device;
	char *link;
	bool has_paths;
};

/* LVM's link follows from the data, which a host may overwrite, or copy to another disk. */
static int take_if_link(const char *path, void *context)
{
	struct search *search = context;
	struct stat status;

	search->has_paths = true;
	if (strstr(path, "/by-id/lvm-pv-uuid-") || stat(path, &status) < 0 || !S_ISBLK(status.st_mode) ||
	    status.st_rdev != search->device)
		return 0;
	text_copy(search->link, PATH_MAX, path);
	return 1;
}

/* It descends, since ZFS has a directory for each dataset above a volume. */
static bool find_link(const char *top, struct search *search)
{
	char pattern[NAME_MAX];

	text_copy(pattern, sizeof(pattern), top);
	do {
		search->has_paths = false;
		if (path_pattern_for_each("", pattern, take_if_link, search) > 0)
			return true;
		memcpy(pattern + strlen(pattern), "/*", sizeof("/*"));
	} while (search->has_paths && strlen(pattern) + sizeof("/*") <= sizeof(pattern));
	return false;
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
		if (find_link(patterns[i], &(struct search){ status.st_rdev, .link = link }))
			return;
	}
}
