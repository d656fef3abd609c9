/* Reading NUMA nodes from sysfs. */
#include "util/topology.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/text.h"

#define STACKED_INTERFACES 3

int topology_device_node(const char *path)
{
	char real[PATH_MAX];
	char file[PATH_MAX + sizeof("/numa_node")];
	char line[32];
	uint64_t node;

	if (!realpath(path, real))
		return -1;
	for (char *slash; (slash = strrchr(real, '/')); *slash = '\0') {
		snprintf(file, sizeof(file), "%s/numa_node", real);
		if (text_read_line(line, sizeof(line), file) == 0)
			return text_to_number(line, INT_MAX, &node) ? (int)node : -1;
	}
	return -1;
}

static int common_node(const char *pattern)
{
	glob_t found;
	int node = -1;

	if (glob(pattern, GLOB_NOSORT, NULL, &found) == 0) {
		node = topology_device_node(found.gl_pathv[0]);
		for (size_t i = 1; i < found.gl_pathc && node >= 0; i++)
			node = topology_device_node(found.gl_pathv[i]) == node ? node : -1;
	}
	globfree(&found);
	return node;
}

int topology_interface_node(const char *root, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/sys/class/net/%s", root, name);

	int node = topology_device_node(path);

	for (int depth = 0; depth < STACKED_INTERFACES && node < 0; depth++) {
		size_t length = strlen(path);

		snprintf(path + length, sizeof(path) - length, "/lower_*");
		node = common_node(path);
	}
	return node;
}
