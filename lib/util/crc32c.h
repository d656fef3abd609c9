/* CRC32C (Castagnoli), as NVMe/TCP digests use it. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Continues `crc` over more bytes. Start from 0; every result is a finished checksum. */
uint32_t crc32c(uint32_t crc, const void *data, size_t length);
