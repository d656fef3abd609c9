/* A PCI device's registers, configuration space and interrupts. */
#include "env/vfio.h"

#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <linux/pci_regs.h>
#include <linux/vfio.h>

#include "env/vfio_private.h"
#include "util/endian.h"
#include "util/text.h"

#define MAX_CAPABILITIES 48

static int describe_region(const struct env_pci_device *device, uint32_t index, struct vfio_region_info *info)
{
	*info = (struct vfio_region_info){ .argsz = sizeof(*info), .index = index };
	return ioctl(device->fd, VFIO_DEVICE_GET_REGION_INFO, info) < 0 ? -errno : 0;
}

static int map_bar(const struct env_pci_device *device, uint32_t index, struct env_window *window)
{
	struct vfio_region_info info;
	int result = describe_region(device, index, &info);

	if (result < 0)
		return result;

	void *base =
		mmap(NULL, info.size, PROT_READ | PROT_WRITE, MAP_SHARED, device->fd, (off_t)info.offset);

	if (base == MAP_FAILED)
		return -errno;
	/* A child's copy would keep the kernel from taking the device back. */
	madvise(base, info.size, MADV_DONTFORK);
	*window = (struct env_window){ base, info.size };
	return 0;
}

/* All ones, as from a device that is gone, if it cannot be read. */
static uint32_t read_config(const struct env_pci_device *device, uint32_t offset)
{
	le32 word;

	return pread(device->fd, &word, sizeof(word), (off_t)(device->config_offset + offset)) == sizeof(word)
		       ? from_le32(word)
		       : UINT32_MAX;
}

int env_pci_set_bus_master(struct env_pci_device *device, bool on, struct error *error)
{
	uint16_t others = (uint16_t)read_config(device, PCI_COMMAND) & ~PCI_COMMAND_MASTER;
	le16 command = to_le16(others | PCI_COMMAND_MEMORY | PCI_COMMAND_INTX_DISABLE |
			       (on ? PCI_COMMAND_MASTER : 0));

	if (pwrite(device->fd, &command, sizeof(command), (off_t)(device->config_offset + PCI_COMMAND)) < 0)
		return error_set_errno(error, -errno, "cannot write its PCI configuration");
	/* The answer to a read cannot overtake the device's earlier writes. */
	read_config(device, PCI_COMMAND);
	return 0;
}

int env_pci_reset(struct env_pci_device *device)
{
	if (ioctl(device->fd, VFIO_DEVICE_RESET) == 0)
		return 0;
	return errno == EINVAL ? -EOPNOTSUPP : -errno;
}

/* Gives the first of `count` vectors an eventfd. Returns 0, a negative errno, or how many can be had. */
static int set_triggers(const struct env_pci_device *device, uint32_t index, uint32_t first, uint32_t count,
			int event_fd)
{
	uint32_t buffer[sizeof(struct vfio_irq_set) / sizeof(uint32_t) + ENV_PCI_MAX_VECTORS];
	struct vfio_irq_set *set = (struct vfio_irq_set *)buffer;

	memset(buffer, 0xff, sizeof(buffer));
	*set = (struct vfio_irq_set){ .argsz = sizeof(buffer),
				      .flags = VFIO_IRQ_SET_DATA_EVENTFD | VFIO_IRQ_SET_ACTION_TRIGGER,
				      .index = index,
				      .start = first,
				      .count = count };
	memcpy(set->data, &event_fd, sizeof(event_fd));

	int result = ioctl(device->fd, VFIO_DEVICE_SET_IRQS, set);

	return result < 0 ? -errno : result;
}

/*
 * VFIO has no call that masks a vector, but lets the table be mapped. Without that, none is ever masked. The
 * mask bits are all that is changed there; the rest of MSI-X is set up through VFIO_DEVICE_SET_IRQS.
 */
static void find_table(struct env_pci_device *device)
{
	uint32_t offset = read_config(device, PCI_CAPABILITY_LIST) & 0xfc;

	for (int i = 0; i < MAX_CAPABILITIES && offset; i++) {
		uint32_t header = read_config(device, offset);

		if ((header & 0xff) == PCI_CAP_ID_MSIX) {
			uint32_t place = read_config(device, offset + PCI_MSIX_TABLE);
			size_t start = place & PCI_MSIX_TABLE_OFFSET;

			if (map_bar(device, place & PCI_MSIX_TABLE_BIR, &device->table_bar) == 0 &&
			    start + (size_t)device->vectors * PCI_MSIX_ENTRY_SIZE <= device->table_bar.size)
				device->table = (volatile uint32_t *)((char *)device->table_bar.base + start);
			return;
		}
		offset = header >> 8 & 0xfc;
	}
}

/* All at once, since older kernels cannot add any later. A device without MSI-X is polled. */
static void enable_vectors(struct env_pci_device *device)
{
	struct vfio_irq_info info = { .argsz = sizeof(info), .index = VFIO_PCI_MSIX_IRQ_INDEX };

	if (ioctl(device->fd, VFIO_DEVICE_GET_IRQ_INFO, &info) < 0)
		return;
	for (uint32_t count = MIN(info.count, ENV_PCI_MAX_VECTORS); count > 0; count /= 2) {
		if (set_triggers(device, VFIO_PCI_MSIX_IRQ_INDEX, 0, count, -1) == 0) {
			device->vectors = count;
			find_table(device);
			return;
		}
	}
}

int env_pci_open(struct env_pci_device *device, const char *address, uint32_t class, const char *kind,
		 struct error *error)
{
	struct vfio_region_info config;

	*device = (struct env_pci_device){ .fd = -1, .request_fd = -1 };
	text_copy(device->address, sizeof(device->address), address);
	if (env_pci_inspect(device, class, kind, error) < 0 || env_container_join(device, error) < 0)
		return error->code;

	int result = describe_region(device, VFIO_PCI_CONFIG_REGION_INDEX, &config);

	if (result == 0)
		result = map_bar(device, VFIO_PCI_BAR0_REGION_INDEX, &device->registers);
	if (result < 0)
		return error_set_errno(error, result, "cannot map its registers");
	device->config_offset = config.offset;
	device->vendor_id = (uint16_t)read_config(device, PCI_VENDOR_ID);
	device->device_id = (uint16_t)(read_config(device, PCI_VENDOR_ID) >> 16);
	device->request_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	result = device->request_fd < 0
			 ? -errno
			 : set_triggers(device, VFIO_PCI_REQ_IRQ_INDEX, 0, 1, device->request_fd);
	if (result < 0)
		return error_set_errno(error, result, "cannot listen for its removal");
	enable_vectors(device);
	return env_pci_set_bus_master(device, false, error);
}

/* If this fails the old mapping stays, and the kernel gets the device when it is closed. */
static void blank(const struct env_window *window)
{
	if (window->base)
		(void)mmap(window->base, window->size, PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE, -1, 0);
}

void env_pci_release(struct env_pci_device *device)
{
	if (device->fd < 0)
		return;
	blank(&device->registers);
	blank(&device->table_bar);
	env_container_leave(device);
}

void env_pci_close(struct env_pci_device *device)
{
	env_pci_release(device);
	if (device->registers.base)
		munmap(device->registers.base, device->registers.size);
	if (device->table_bar.base)
		munmap(device->table_bar.base, device->table_bar.size);
	if (device->request_fd >= 0)
		close(device->request_fd);
}

static volatile uint32_t *vector_control(const struct env_pci_device *device, unsigned int vector)
{
	return &device->table[(vector * PCI_MSIX_ENTRY_SIZE + PCI_MSIX_ENTRY_VECTOR_CTRL) / sizeof(uint32_t)];
}

int env_pci_route_vector(struct env_pci_device *device, unsigned int vector, int event_fd,
			 struct error *error)
{
	int result = set_triggers(device, VFIO_PCI_MSIX_IRQ_INDEX, vector, 1, event_fd);

	if (result < 0)
		return error_set_errno(error, result, "cannot set up interrupt %u", vector);
	if (event_fd < 0 || !device->table)
		return 0;
	/* The other bits hold a steering tag, or are reserved. They are read only here, since a read is slow.
	 */
	device->vector_controls[vector] =
		le32toh(*vector_control(device, vector)) & ~PCI_MSIX_ENTRY_CTRL_MASKBIT;
	env_pci_mask_vector(device, vector, false);
	return 0;
}

void env_pci_mask_vector(struct env_pci_device *device, unsigned int vector, bool masked)
{
	if (device->table)
		*vector_control(device, vector) =
			htole32(device->vector_controls[vector] | (masked ? PCI_MSIX_ENTRY_CTRL_MASKBIT : 0));
}
