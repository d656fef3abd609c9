/* The process's VFIO container, and the IOMMU groups and devices in it. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/vfio.h>

#include "env/dma.h"
#include "env/vfio_private.h"

#define CONTAINER_PATH "/dev/vfio/vfio"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct list devices = LIST_INITIALIZER(devices);
static int container_fd = -1;

static int open_container(struct error *error)
{
	container_fd = open(CONTAINER_PATH, O_RDWR | O_CLOEXEC);
	if (container_fd < 0 && errno == ENOENT)
		return error_set(error, -ENOENT, "cannot use " CONTAINER_PATH ": pass it into the container");
	if (container_fd < 0 && errno == EACCES)
		return error_set(error, -EACCES, "cannot use " CONTAINER_PATH ": give it mode 0666");
	if (container_fd < 0)
		return error_set_errno(error, -errno, "cannot open " CONTAINER_PATH);
	if (ioctl(container_fd, VFIO_CHECK_EXTENSION, VFIO_TYPE1v2_IOMMU) <= 0)
		return error_set(error, -ENXIO,
				 "VFIO has no driver for the IOMMU: modprobe vfio_iommu_type1");
	return 0;
}

/* A group can be open only once, so its devices share the descriptor. Returns -1 if none of them is open. */
static int find_group_fd(int group)
{
	list_for_each(struct env_pci_device, other, &devices, link) {
		if (other->group == group)
			return other->group_fd;
	}
	return -1;
}

static int explain_refusal(struct error *error)
{
	switch (errno) {
	case EPERM:
		return error_set(error, -EPERM,
				 "VFIO refuses it, most likely for want of interrupt remapping: the kernel's "
				 "log says why");
	case ENOMEM:
		return error_set(error, -ENOMEM,
				 "VFIO cannot pin memory for it: raise the locked-memory limit (ulimit -l, "
				 "or LimitMEMLOCK=infinity)");
	default:
		return error_set_errno(error, -errno, "VFIO refuses its IOMMU group; see the kernel's log");
	}
}

static int add_group(struct env_pci_device *device, struct error *error)
{
	struct vfio_group_status status = { .argsz = sizeof(status) };
	char path[32];

	snprintf(path, sizeof(path), "/dev/vfio/%d", device->group);
	device->group_fd = open(path, O_RDWR | O_CLOEXEC);
	if (device->group_fd < 0)
		return env_pci_explain_closed_group(device, path, errno, error);
	if (ioctl(device->group_fd, VFIO_GROUP_GET_STATUS, &status) < 0)
		return explain_refusal(error);
	if (!(status.flags & VFIO_GROUP_FLAGS_VIABLE))
		return env_pci_explain_shared_group(device, error);
	if (ioctl(device->group_fd, VFIO_GROUP_SET_CONTAINER, &container_fd) < 0)
		return explain_refusal(error);
	if (!list_is_empty(&devices))
		return 0;
	/* A container takes an IOMMU driver only once it has a group. */
	if (ioctl(container_fd, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU) < 0)
		return explain_refusal(error);
	return env_dma_attach(container_fd, error);
}

/* Closes what only this device, which is not on the list, has needed. */
static void close_unused(struct env_pci_device *device)
{
	/* An empty container is not kept, since children of fork() would share it. */
	if (list_is_empty(&devices) && container_fd >= 0) {
		env_dma_detach();
		close(container_fd);
		container_fd = -1;
	}
	if (device->group_fd >= 0 && find_group_fd(device->group) < 0)
		close(device->group_fd);
	device->group_fd = -1;
}

static int open_device(struct env_pci_device *device, struct error *error)
{
	/* VFIO keeps other processes out, but would let two drivers in this one share the device. */
	list_for_each(struct env_pci_device, other, &devices, link) {
		if (strcmp(other->address, device->address) == 0)
			return error_set(error, -EBUSY, "this process has it open already: detach it first");
	}
	if (container_fd < 0 && open_container(error) < 0)
		return error->code;
	if (device->group_fd < 0 && add_group(device, error) < 0)
		return error->code;
	device->fd = ioctl(device->group_fd, VFIO_GROUP_GET_DEVICE_FD, device->address);
	if (device->fd < 0)
		return error_set_errno(error, -errno, "VFIO cannot open it; see the kernel's log");
	list_append(&devices, &device->link);
	return 0;
}

int env_container_join(struct env_pci_device *device, struct error *error)
{
	pthread_mutex_lock(&lock);
	device->group_fd = find_group_fd(device->group);

	int result = open_device(device, error);

	if (result < 0)
		close_unused(device);
	pthread_mutex_unlock(&lock);
	return result;
}

void env_container_leave(struct env_pci_device *device)
{
	pthread_mutex_lock(&lock);
	close(device->fd);
	device->fd = -1;
	list_remove(&device->link);
	close_unused(device);
	pthread_mutex_unlock(&lock);
}
