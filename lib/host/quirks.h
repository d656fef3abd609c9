/* The known faults of some SSDs, by PCI ID. */
#pragma once

#include <stdint.h>

enum host_quirk {
	/* A reset may fail if CSTS is read soon after CC.EN is cleared. */
	HOST_QUIRK_DELAY_BEFORE_CHECK_READY = 1U << 0,
	/* It announces Write Zeroes, but the command fails, hangs or is very slow. */
	HOST_QUIRK_NO_WRITE_ZEROES = 1U << 1,
	/* I/O is slow across stripes. Byte 3 of Identify Controller's vendor area gives their size. */
	HOST_QUIRK_STRIPE_SIZE = 1U << 2,
	/* Its SGLs need more alignment than it states. */
	HOST_QUIRK_NO_SGL = 1U << 3,
	/* It mishandles Identify for the Namespace Identification Descriptor list. */
	HOST_QUIRK_NO_DESCRIPTOR_LIST = 1U << 4,
};

/* A set of enum host_quirk. */
unsigned int host_quirks_find(uint16_t vendor_id, uint16_t device_id);
