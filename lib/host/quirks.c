/*
 * The table of quirks. Each row is a fact from Linux (drivers/nvme/host/pci.c), or where it says so from SPDK
 * (lib/nvme/nvme_quirks.c). Identifiers that several SSDs share need no row: they are noticed on any SSD.
 */
#include "host/quirks.h"

#include "util/macros.h"

#define ANY_DEVICE 0xffff

static const struct {
	uint16_t vendor_id;
	uint16_t device_id;
	unsigned int quirks;
} table[] = {
	/* Silicon Motion SM2263 */
	{ 0x126f, 0x2263, HOST_QUIRK_NO_DESCRIPTOR_LIST },
	/* Samsung: two client SSDs, PM1725, PM1725a, and a826 from SPDK */
	{ 0x144d, 0xa809, HOST_QUIRK_NO_WRITE_ZEROES },
	{ 0x144d, 0xa80b, HOST_QUIRK_NO_WRITE_ZEROES },
	{ 0x144d, 0xa821, HOST_QUIRK_DELAY_BEFORE_CHECK_READY },
	{ 0x144d, 0xa822, HOST_QUIRK_DELAY_BEFORE_CHECK_READY | HOST_QUIRK_NO_WRITE_ZEROES },
	{ 0x144d, 0xa826, HOST_QUIRK_DELAY_BEFORE_CHECK_READY },
	/* SanDisk Skyhawk */
	{ 0x15b7, 0x2001, HOST_QUIRK_NO_WRITE_ZEROES },
	/* Phison E19 and E21 */
	{ 0x1987, 0x5019, HOST_QUIRK_NO_WRITE_ZEROES },
	{ 0x1987, 0x5021, HOST_QUIRK_NO_WRITE_ZEROES },
	/* Huawei, from SPDK */
	{ 0x19e5, ANY_DEVICE, HOST_QUIRK_NO_SGL },
	/* Seagate Nytro */
	{ 0x1bb1, 0x0100, HOST_QUIRK_DELAY_BEFORE_CHECK_READY | HOST_QUIRK_NO_DESCRIPTOR_LIST },
	/* HGST, and WDC SN200 */
	{ 0x1c58, 0x0003, HOST_QUIRK_DELAY_BEFORE_CHECK_READY },
	{ 0x1c58, 0x0023, HOST_QUIRK_DELAY_BEFORE_CHECK_READY },
	/* Memblaze PBlaze4 and PBlaze5 */
	{ 0x1c5f, 0x0540, HOST_QUIRK_DELAY_BEFORE_CHECK_READY },
	{ 0x1c5f, 0x0555, HOST_QUIRK_NO_DESCRIPTOR_LIST },
	/* Intel P3500 to P3700, P3520, P4500 and P4600, Dell's P4600, and 0b60 from SPDK */
	{ 0x8086, 0x0953, HOST_QUIRK_STRIPE_SIZE },
	{ 0x8086, 0x0a53, HOST_QUIRK_STRIPE_SIZE },
	{ 0x8086, 0x0a54, HOST_QUIRK_STRIPE_SIZE },
	{ 0x8086, 0x0a55, HOST_QUIRK_STRIPE_SIZE },
	{ 0x8086, 0x0b60, HOST_QUIRK_STRIPE_SIZE },
	/* The ID of older QEMU releases, and Intel 600p */
	{ 0x8086, 0x5845, HOST_QUIRK_NO_WRITE_ZEROES },
	{ 0x8086, 0xf1a5, HOST_QUIRK_NO_WRITE_ZEROES },
};

unsigned int host_quirks_find(uint16_t vendor_id, uint16_t device_id)
{
	for (size_t i = 0; i < ARRAY_SIZE(table); i++) {
		if (table[i].vendor_id == vendor_id &&
		    (table[i].device_id == device_id || table[i].device_id == ANY_DEVICE))
			return table[i].quirks;
	}
	return 0;
}
