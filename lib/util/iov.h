/* Walking, slicing and copying of I/O vectors. */
#pragma once

#include <stddef.h>
#include <sys/uio.h>

#include "util/macros.h"

/* A place in a vector. Its user knows how many bytes remain, and never asks for more. */
struct iov_cursor {
	const struct iovec *iov;
	size_t offset; /* From the start of *iov. It may lie past that entry's end. */
};

/* The next contiguous piece, of 1 to `limit` bytes. The cursor moves past it. */
static inline struct iovec iov_next(struct iov_cursor *cursor, size_t limit)
{
	while (cursor->offset >= cursor->iov->iov_len)
		cursor->offset -= cursor->iov++->iov_len;

	struct iovec piece = { (char *)cursor->iov->iov_base + cursor->offset,
			       MIN(cursor->iov->iov_len - cursor->offset, limit) };

	cursor->offset += piece.iov_len;
	return piece;
}

size_t iov_length(const struct iovec *iov, size_t count);

/* Each covers `length` bytes and moves the cursor past them. */
void iov_scatter(struct iov_cursor *cursor, const void *source, size_t length);
void iov_gather(struct iov_cursor *cursor, void *target, size_t length);
void iov_zero(struct iov_cursor *cursor, size_t length);

#ifdef __SSE2__
#define IOV_HAS_NONTEMPORAL 1
#else
#define IOV_HAS_NONTEMPORAL 0
#endif

/*
 * As iov_gather(), for a target that is not in the cache and will not be read soon. Its old contents are not
 * fetched. The stores are ordered before later ones, as usual.
 */
void iov_gather_nontemporal(struct iov_cursor *cursor, void *target, size_t length);

/*
 * Describes up to *length bytes in at most `capacity` entries of `slice`, and moves the cursor past them.
 * Returns the number of entries; *length becomes the number of bytes that they hold.
 */
size_t iov_slice(struct iov_cursor *cursor, size_t *length, struct iovec *slice, size_t capacity);
