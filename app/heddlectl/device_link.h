/* A path of a block device that outlasts a reboot. */
#pragma once

#include <limits.h>

/* For a kernel name such as /dev/sdb, one of udev's links to the device. Otherwise, or with none, `path`. */
void device_link(const char *path, char link[PATH_MAX]);
