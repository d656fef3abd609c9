/* Walking, slicing and copying of I/O vectors. */
#include "util/iov.h"

#include <string.h>

size_t iov_length(const struct iovec *iov, size_t count)
{
	size_t length = 0;

	for (size_t i = 0; i < count; i++)
		length += iov[i].iov_len;
	return length;
}

void iov_scatter(struct iov_cursor *cursor, const void *source, size_t length)
{
	for (size_t done = 0; done < length;) {
		struct iovec piece = iov_next(cursor, length - done);

		memcpy(piece.iov_base, (const char *)source + done, piece.iov_len);
		done += piece.iov_len;
	}
}

void iov_gather(struct iov_cursor *cursor, void *target, size_t length)
{
	for (size_t done = 0; done < length;) {
		struct iovec piece = iov_next(cursor, length - done);

		memcpy((char *)target + done, piece.iov_base, piece.iov_len);
		done += piece.iov_len;
	}
}

void iov_zero(struct iov_cursor *cursor, size_t length)
{
	while (length > 0) {
		struct iovec piece = iov_next(cursor, length);

		memset(piece.iov_base, 0, piece.iov_len);
		length -= piece.iov_len;
	}
}

size_t iov_slice(struct iov_cursor *cursor, size_t *length, struct iovec *slice, size_t capacity)
{
	size_t count = 0;
	size_t done = 0;

	for (; done < *length && count < capacity; count++) {
		slice[count] = iov_next(cursor, *length - done);
		done += slice[count].iov_len;
	}
	*length = done;
	return count;
}
