/* What sysfs says of a PCI device, and why VFIO cannot have it. */
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "env/vfio_private.h"
#include "util/file.h"
#include "util/text.h"

#define NAME_SIZE 64
#define MEMBER_LIST_SIZE 256
#define PCI_BRIDGE_CLASS 0x0604

static bool read_number(const char *address, const char *attribute, uint64_t *value)
{
	char path[PATH_MAX];
	char line[NAME_SIZE];

	snprintf(path, sizeof(path), ENV_PCI_FOLDER "/%s/%s", address, attribute);
	return text_read_line(line, sizeof(line), path) == 0 && text_to_number(line, INT_MAX, value);
}

/* The last part of a link's target, or "". */
static void read_link(const char *address, const char *attribute, char name[NAME_SIZE])
{
	char path[PATH_MAX];
	char target[PATH_MAX];

	snprintf(path, sizeof(path), ENV_PCI_FOLDER "/%s/%s", address, attribute);

	ssize_t length = readlink(path, target, sizeof(target) - 1);

	target[MAX(length, 0)] = '\0';
	text_copy(name, NAME_SIZE, basename(target));
}

int env_pci_inspect(struct env_pci_device *device, uint32_t class, const char *kind, struct error *error)
{
	const char *address = device->address;
	char name[NAME_SIZE];
	uint64_t number;

	if (!read_number(address, "class", &number))
		return error_set(error, -ENODEV,
				 "there is no such PCI device: `heddle-setup status` lists the SSDs");
	if (number != class)
		return error_set(error, -EMEDIUMTYPE,
				 "it is not %s, but of PCI class %06x: `heddle-setup status` lists the SSDs",
				 kind, (unsigned int)number);
	read_link(address, "iommu_group", name);
	if (!text_to_number(name, INT_MAX, &number))
		return error_set(
			error, -ENXIO,
			"it is behind no IOMMU: turn on VT-d or AMD-Vi in the firmware, and on Intel "
			"boot with intel_iommu=on; or leave it to the kernel and use bdev_aio_create");
	device->group = (int)number;
	read_link(address, "driver", name);
	if (!name[0])
		return error_set(error, -ENXIO, "it is bound to no driver: run `heddle-setup bind %s`",
				 address);
	if (strcmp(name, "vfio-pci") != 0)
		return error_set(error, -EBUSY, "the kernel's %s driver has it: run `heddle-setup bind %s`",
				 name, address);
	device->numa_node = read_number(address, "numa_node", &number) ? (int)number : -1;
	return 0;
}

int env_pci_explain_closed_group(const struct env_pci_device *device, const char *path, int cause,
				 struct error *error)
{
	switch (cause) {
	case EBUSY:
		return error_set(error, -EBUSY,
				 "another process uses it, or its IOMMU group: `fuser %s` names that process",
				 path);
	case EACCES:
	case EPERM:
		return error_set(error, -EACCES,
				 "this user may not open %s: run `heddle-setup bind --user USER %s`", path,
				 device->address);
	case ENOENT:
		return error_set(error, -ENXIO,
				 "%s is missing: pass it into the container; or, if VFIO is in its no-IOMMU "
				 "mode, turn the IOMMU on",
				 path);
	default:
		return error_set_errno(error, -cause, "cannot open %s", path);
	}
}

static int list_if_kernel_drives(const char *path, void *context)
{
	const char *address = basename(path);
	char *list = context;
	size_t used = strlen(list);
	char driver[NAME_SIZE];
	uint64_t class = 0;

	read_link(address, "driver", driver);
	read_number(address, "class", &class);
	if (driver[0] && strcmp(driver, "vfio-pci") != 0 && class >> 8 != PCI_BRIDGE_CLASS)
		snprintf(list + used, MEMBER_LIST_SIZE - used, " %s (%s)", address, driver);
	return 0;
}

int env_pci_explain_shared_group(const struct env_pci_device *device, struct error *error)
{
	char members[PATH_MAX];
	char others[MEMBER_LIST_SIZE] = "";

	snprintf(members, sizeof(members), ENV_PCI_FOLDER "/%s/iommu_group/devices", device->address);
	file_for_each(members, "", list_if_kernel_drives, others);
	return error_set(error, -EBUSY,
			 "its IOMMU group %d is not viable, since the kernel drives%s in it: unbind those, "
			 "or move the device to another slot",
			 device->group, others[0] ? others : " other devices");
}
