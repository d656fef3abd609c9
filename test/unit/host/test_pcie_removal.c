/*
 * An SSD that is pulled without warning, which QEMU cannot play: its registers read all ones, and the kernel
 * says nothing. Memory stands for its registers, and a file for its configuration space.
 */
#include "unit.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <linux/pci_regs.h>

#include "env/vfio_private.h"
#include "host/transport/pcie.h"
#include "nvme/registers.h"

#define REGISTERS_SIZE ((size_t)2 * NVME_REGISTER_DOORBELLS)
#define DEPTH 4

static const struct host_transport *const pcie = &host_pcie_transport;

static struct {
	struct nvme_identify_controller identify;
	struct pcie_endpoint *endpoint;
	struct host_transport_queue *admin;
	int config_fd;
} rig;

/* These two take the place of the VFIO container, which needs an IOMMU. */
int env_container_join(struct env_pci_device *device, struct error *error)
{
	return error_set(error, -ENXIO, "there is no VFIO here");
}

void env_container_leave(struct env_pci_device *device)
{
	close(device->fd);
	device->fd = -1;
}

static le32 *register_at(uint32_t offset)
{
	return (le32 *)((char *)rig.endpoint->device.registers.base + offset);
}

static void pull(void)
{
	memset(register_at(0), 0xff, REGISTERS_SIZE);
}

static bool reaches_memory(void)
{
	le16 command;

	assert_int_equal(pread(rig.config_fd, &command, sizeof(command), PCI_COMMAND), sizeof(command));
	return from_le16(command) & PCI_COMMAND_MASTER;
}

static bool is_handed_back(void)
{
	return rig.endpoint->device.fd < 0;
}

static struct host_transport_queue *open_queue(uint16_t id)
{
	struct host_qpair_settings settings = { .id = id, .depth = DEPTH, .wake_fd = -1 };
	struct host_transport_queue *queue;
	struct error error;

	assert_int_equal(pcie->queue_open(&rig.endpoint->base, &settings, &queue, &error), 0);
	return queue;
}

static void close_admin_queue(void)
{
	assert_int_equal(pcie->queue_close(rig.admin), HOST_CLOSE_DONE);
	rig.admin = NULL;
	assert_false(reaches_memory());
}

/* Leaves the controller enabled and ready. */
static int set_up(void **state)
{
	void *registers =
		mmap(NULL, REGISTERS_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct error error;

	rig.config_fd = memfd_create("config", 0);
	assert_int_equal(ftruncate(rig.config_fd, PCI_CFG_SPACE_SIZE), 0);
	rig.endpoint = malloc(sizeof(*rig.endpoint));
	assert_non_null(rig.endpoint);
	*rig.endpoint = (struct pcie_endpoint){
		.base = { .identify = &rig.identify, .io_queue_count = 2 },
		.device = { .registers = { registers, REGISTERS_SIZE },
			    .request_fd = eventfd(0, EFD_NONBLOCK),
			    .fd = dup(rig.config_fd) },
		.cap = nvme_field(NVME_CAP_MQES, DEPTH) | NVME_CAP_TO,
	};
	list_init(&rig.endpoint->rings);
	rig.admin = open_queue(0);
	assert_int_equal(pcie->queue_connect(rig.admin, &error), 0);
	*register_at(NVME_REGISTER_CC) = to_le32(NVME_CC_EN);
	*register_at(NVME_REGISTER_CSTS) = to_le32(NVME_CSTS_RDY);
	assert_int_equal(pcie->poll(rig.admin, &error), 0);
	assert_true(reaches_memory());
	return 0;
}

static int tear_down(void **state)
{
	pcie->close(&rig.endpoint->base);
	close(rig.config_fd);
	return 0;
}

/* All ones include the fatal status, after which a controller is reset and tried again. */
static void all_ones_are_a_removal_and_not_a_fatal_status(void **state)
{
	struct error error;

	pull();
	assert_int_equal(pcie->poll(rig.admin, &error), -ENODEV);
	assert_non_null(strstr(error.message, "removed"));
	close_admin_queue();
	assert_true(is_handed_back());
}

static void a_fatal_status_is_no_removal_and_the_stop_is_awaited(void **state)
{
	struct error error;

	*register_at(NVME_REGISTER_CSTS) = to_le32(NVME_CSTS_RDY | NVME_CSTS_CFS);
	assert_int_equal(pcie->poll(rig.admin, &error), -EIO);
	for (int i = 0; i < 2; i++)
		assert_int_equal(pcie->queue_close(rig.admin), HOST_CLOSE_PENDING);
	assert_int_equal(from_le32(*register_at(NVME_REGISTER_CC)), 0);
	*register_at(NVME_REGISTER_CSTS) = to_le32(0);
	close_admin_queue();
	assert_false(is_handed_back());
}

/* They would say that it is ready, or that it is shutting down. */
static void all_ones_are_not_taken_for_a_registers_value(void **state)
{
	struct error error;
	uint64_t value;

	pull();
	assert_int_equal(
		pcie->access_register(&rig.endpoint->base, NVME_REGISTER_CSTS, 4, false, &value, &error),
		-ENODEV);
	close_admin_queue();
}

/* Once it is handed back its registers read zeros, as a disabled controller's do. */
static void a_removal_during_a_reset_ends_the_next_attempt(void **state)
{
	struct error error;

	assert_int_equal(pcie->queue_close(rig.admin), HOST_CLOSE_PENDING);
	pull();
	close_admin_queue();
	assert_true(is_handed_back());
	rig.admin = open_queue(0);
	assert_int_equal(pcie->queue_connect(rig.admin, &error), -ENODEV);
	close_admin_queue();
}

static void buffers_come_back_once_the_device_is_cut_off_and_a_late_thread_rings_no_doorbell(void **state)
{
	struct host_request requests[DEPTH] = { 0 };
	struct host_transport_queue *queue = open_queue(1);
	struct error error;

	queue->requests = requests;
	assert_int_equal(pcie_ring_join(pcie_queue_of(queue), &error), 0);

	const le32 *doorbell = pcie_queue_of(queue)->ring->tail_doorbell;

	pcie->submit(queue, &requests[0]);
	pcie->flush(queue);
	assert_int_equal(from_le32(*doorbell), 1);
	pull();
	assert_int_equal(pcie->queue_close(queue), HOST_CLOSE_PENDING);
	close_admin_queue();
	pcie->submit(queue, &requests[1]);
	pcie->flush(queue);
	assert_int_equal(from_le32(*doorbell), 0);
	assert_int_equal(pcie->queue_close(queue), HOST_CLOSE_DONE);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(all_ones_are_a_removal_and_not_a_fatal_status),
		TEST(a_fatal_status_is_no_removal_and_the_stop_is_awaited),
		TEST(all_ones_are_not_taken_for_a_registers_value),
		TEST(a_removal_during_a_reset_ends_the_next_attempt),
		TEST(buffers_come_back_once_the_device_is_cut_off_and_a_late_thread_rings_no_doorbell),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
