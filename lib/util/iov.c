/* Walking, slicing and copying of I/O vectors. */
#include "util/iov.h"

#include <string.h>

#if IOV_HAS_NONTEMPORAL
#include <emmintrin.h>
#endif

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

#if IOV_HAS_NONTEMPORAL
static void copy_nontemporal(char *target, const char *source, size_t length)
{
	size_t done = MIN(-(uintptr_t)target % CACHE_LINE, length);

	memcpy(target, source, done);
	for (; length - done >= CACHE_LINE; done += CACHE_LINE) {
		const __m128i *from = (const __m128i *)(source + done);
		__m128i *to = (__m128i *)(target + done);

#pragma GCC unroll 8
		for (size_t i = 0; i < CACHE_LINE / sizeof(*to); i++)
			_mm_stream_si128(to + i, _mm_loadu_si128(from + i));
	}
	memcpy(target + done, source + done, length - done);
}
#endif

void iov_gather_nontemporal(struct iov_cursor *cursor, void *target, size_t length)
{
#if IOV_HAS_NONTEMPORAL
	for (size_t done = 0; done < length;) {
		struct iovec piece = iov_next(cursor, length - done);

		copy_nontemporal((char *)target + done, piece.iov_base, piece.iov_len);
		done += piece.iov_len;
	}
	_mm_sfence();
#else
	iov_gather(cursor, target, length);
#endif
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
