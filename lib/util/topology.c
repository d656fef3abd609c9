/* Reading NUMA nodes from sysfs. */
#include "util/topology.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/file.h"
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

/* The node that the interfaces below a bond, VLAN or bridge have in common, or -1. */
struct lower_interfaces {
	int depth;
	int node;
};

static int interface_node(const char *path, int depth);

static int add_lower_interface(const char *path, void *context)
{
	struct lower_interfaces *lower = context;
	int node = interface_node(path, lower->depth);

	if (node < 0 || (lower->node >= 0 && lower->node != node))
		return -1;
	lower->node = node;
	return 0;
}

static int interface_node(const char *path, int depth)
{
	struct lower_interfaces lower = { .depth = depth + 1, .node = -1 };
	int node = topology_device_node(path);

	if (node >= 0 || depth == STACKED_INTERFACES)
		return node;
	return file_for_each(path, "lower_", add_lower_interface, &lower) == 0 ? lower.node : -1;
}

int topology_interface_node(const char *root, const char *name)
{
	char path[PATH_MAX];

	snprintf(path, sizeof(path), "%s/sys/class/net/%s", root, name);
	return interface_node(path, 0);
}
