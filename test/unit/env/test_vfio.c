/* What is written to a device's MSI-X table. Memory stands for the table. */
#include "unit.h"

#include <endian.h>
#include <sys/ioctl.h>

#include "env/vfio.h"

/* It takes the place of VFIO_DEVICE_SET_IRQS. */
int ioctl(int fd, unsigned long request,
	  ...) /* NOLINT(readability-inconsistent-declaration-parameter-name) */
{
	return 0;
}

static void masking_changes_one_bit_and_keeps_the_steering_tag(void **state)
{
	uint32_t table[8] = { 1, 2, 3, 4, 5, 6, 7, htole32(0xabcd0001) };
	uint32_t expected[ARRAY_SIZE(table)];
	struct env_pci_device device = { .vectors = 2, .table = table };
	struct error error;

	memcpy(expected, table, sizeof(table));
	assert_int_equal(env_pci_route_vector(&device, 1, 0, &error), 0);
	assert_int_equal(le32toh(table[7]), 0xabcd0000);
	env_pci_mask_vector(&device, 1, true);
	assert_memory_equal(table, expected, sizeof(table));
	env_pci_mask_vector(&device, 1, false);
	assert_int_equal(le32toh(table[7]), 0xabcd0000);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(masking_changes_one_bit_and_keeps_the_steering_tag),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
