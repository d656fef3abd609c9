/* The NUMA nodes of devices, as sysfs has them. Each returns -1 if there is none. */
#pragma once

/* Goes up from a device's directory to the first that knows its node. */
int topology_device_node(const char *path);

/* For a VLAN or a bond, the one node of the NICs below it. `root` is put before /sys. */
int topology_interface_node(const char *root, const char *name);
