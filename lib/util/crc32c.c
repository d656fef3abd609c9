/* CRC32C through ISA-L, which picks the best instructions at run time. */
#include "util/crc32c.h"

#include <isa-l/crc.h>

#include "util/macros.h"

uint32_t crc32c(uint32_t crc, const void *data, size_t length)
{
	unsigned char *bytes = (unsigned char *)data;

	crc = ~crc;
	/* ISA-L takes the length as an int. */
	for (size_t step; length > 0; bytes += step, length -= step) {
		step = MIN(length, GIB);
		crc = crc32_iscsi(bytes, (int)step, crc);
	}
	return ~crc;
}
