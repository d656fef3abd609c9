/*
 * The process's VFIO container, through DPDK's EAL: the application's own if it has one, or else the shared
 * library, loaded with the first device.
 *
 * Only the EAL's VFIO layer is started. rte_eal_init() would also load every driver plugin, make threads and
 * pin its caller, and could not be called by the application afterwards.
 */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "env/vfio_private.h"

#include <linux/vfio.h>
#include <rte_log.h>
#include <rte_vfio.h>

#define EAL_FUNCTIONS(X)                   \
	X(rte_log_get_global_level)        \
	X(rte_log_set_global_level)        \
	X(rte_vfio_container_create)       \
	X(rte_vfio_container_destroy)      \
	X(rte_vfio_container_group_bind)   \
	X(rte_vfio_container_group_unbind) \
	X(rte_vfio_enable)                 \
	X(rte_vfio_is_enabled)             \
	X(rte_vfio_setup_device)

/* A weak reference, unlike dlsym(), also finds an EAL that was linked statically. */
#define DECLARE_WEAK(name) extern __typeof__(name) name __attribute__((weak));
#define MEMBER(name) __typeof__(name) *(name);
#define ADOPT(name) .name = (name),
#define LOOK_UP(name) complete &= (eal.name = dlsym(library, #name)) != NULL;

EAL_FUNCTIONS(DECLARE_WEAK) // NOLINT(readability-redundant-declaration)

/* The EAL's VFIO layer has no lock of its own. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
	EAL_FUNCTIONS(MEMBER)
} eal = { EAL_FUNCTIONS(ADOPT) };
static bool enabled_by_us;
static struct list devices = LIST_INITIALIZER(devices);
static int container_fd = -1;

static int load_eal(struct error *error)
{
	char name[32];
	bool complete = true;

	if (eal.rte_vfio_enable)
		return 0;
	/* Each November's release begins the next year's ABI. */
	snprintf(name, sizeof(name), "librte_eal.so.%d", RTE_VER_YEAR + (RTE_VER_MONTH == 11));

	void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL);

	if (library) {
		EAL_FUNCTIONS(LOOK_UP)
	}
	if (library && complete)
		return 0;
	eal.rte_vfio_enable = NULL;
	return error_set(error, -ELIBACC, "PCIe needs DPDK's %s: install it (%s)", name, dlerror());
}

/* Where nobody has set up its log, the EAL writes to standard error. Returns the level to go back to. */
static uint32_t hush(void)
{
	uint32_t level = eal.rte_log_get_global_level();

	if (enabled_by_us)
		eal.rte_log_set_global_level(RTE_LOG_EMERG);
	return level;
}

static int create_container(struct error *error)
{
	if (access(VFIO_CONTAINER_PATH, R_OK | W_OK) < 0)
		return error_set(error, -errno, "cannot use " VFIO_CONTAINER_PATH ": %s",
				 errno == ENOENT ? "pass it into the container" : "give it mode 0666");
	if (!eal.rte_vfio_is_enabled("vfio"))
		eal.rte_vfio_enable("vfio");
	container_fd = eal.rte_vfio_container_create();
	if (container_fd < 0)
		return error_set(error, -ENXIO,
				 "DPDK cannot make a VFIO container: modprobe vfio_iommu_type1");
	fcntl(container_fd, F_SETFD, FD_CLOEXEC);
	return 0;
}

static void drop_unused(int group)
{
	list_for_each(struct env_pci_device, other, &devices, link) {
		if (other->group == group)
			return;
	}
	if (!list_is_empty(&devices)) {
		eal.rte_vfio_container_group_unbind(container_fd, group);
		return;
	}
	/* An empty container is not kept, since children of fork() would share it. */
	env_dma_detach();
	eal.rte_vfio_container_destroy(container_fd);
	container_fd = -1;
}

static int open_in_container(struct env_pci_device *device, struct error *error)
{
	struct vfio_group_status status = { .argsz = sizeof(status) };
	struct vfio_device_info info = { .argsz = sizeof(info) };
	int group_fd = eal.rte_vfio_container_group_bind(container_fd, device->group);
	int fd;

	if (group_fd < 0)
		return env_pci_explain_closed_group(device, error);
	fcntl(group_fd, F_SETFD, FD_CLOEXEC);
	if (ioctl(group_fd, VFIO_GROUP_GET_STATUS, &status) == 0 && !(status.flags & VFIO_GROUP_FLAGS_VIABLE))
		return env_pci_explain_shared_group(device, error);
	if (eal.rte_vfio_setup_device(ENV_PCI_FOLDER, device->address, &fd, &info) != 0)
		return error_set(error, -EIO,
				 "VFIO refuses it, and the kernel's log says why: it may lack interrupt "
				 "remapping, or the locked-memory limit may be too low");
	if (list_is_empty(&devices) && env_dma_attach(container_fd, error) < 0) {
		close(fd);
		return error->code;
	}
	device->fd = fd;
	list_append(&devices, &device->link);
	return 0;
}

static int join(struct env_pci_device *device, struct error *error)
{
	/* VFIO keeps other processes out, but would let two drivers in this one share the device. */
	list_for_each(struct env_pci_device, other, &devices, link) {
		if (strcmp(other->address, device->address) == 0)
			return error_set(error, -EBUSY, "this process has it open already: detach it first");
	}
	if (load_eal(error) < 0)
		return error->code;
	enabled_by_us |= !eal.rte_vfio_is_enabled("vfio");

	uint32_t level = hush();
	int result = container_fd < 0 ? create_container(error) : 0;

	if (result == 0) {
		result = open_in_container(device, error);
		drop_unused(device->group);
	}
	eal.rte_log_set_global_level(level);
	return result;
}

int env_container_join(struct env_pci_device *device, struct error *error)
{
	pthread_mutex_lock(&lock);

	int result = join(device, error);

	pthread_mutex_unlock(&lock);
	return result;
}

/* Not by rte_vfio_release_device(), which can take away the memory hook of the application's container. */
void env_container_leave(struct env_pci_device *device)
{
	pthread_mutex_lock(&lock);

	uint32_t level = hush();

	close(device->fd);
	device->fd = -1;
	list_remove(&device->link);
	drop_unused(device->group);
	eal.rte_log_set_global_level(level);
	pthread_mutex_unlock(&lock);
}
