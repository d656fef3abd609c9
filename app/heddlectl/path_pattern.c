/* One directory at a time. What cannot be read has no matches. */
#include "path_pattern.h"

#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static int is_below(const struct dirent *entry)
{
	return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

int path_pattern_for_each(const char *root, const char *pattern,
			  int (*visit)(const char *path, void *context), void *context)
{
	const char *star = strchr(pattern, '*');
	const char *part = star ? memrchr(pattern, '/', (size_t)(star - pattern)) : strchr(pattern, '\0');
	char path[PATH_MAX];
	struct stat status;
	int length = snprintf(path, sizeof(path), "%s%.*s", root, (int)(part - pattern), pattern);

	if (length >= PATH_MAX - NAME_MAX - 1)
		return 0;
	if (!star)
		return lstat(path, &status) == 0 ? visit(path, context) : 0;

	const char *rest = strchrnul(star, '/');
	char wanted[NAME_MAX + 1];
	struct dirent **entries;
	int count = scandir(path, &entries, is_below, alphasort);
	int result = 0;

	if (count < 0)
		return errno == ENOMEM ? -ENOMEM : 0;
	snprintf(wanted, sizeof(wanted), "%.*s", (int)(rest - part - 1), part + 1);
	for (int i = 0; i < count; i++) {
		snprintf(path + length, sizeof(path) - (size_t)length, "/%s", entries[i]->d_name);
		if (result == 0 && fnmatch(wanted, entries[i]->d_name, 0) == 0)
			result = path_pattern_for_each(path, rest, visit, context);
		free(entries[i]);
	}
	free(entries);
	return result;
}
