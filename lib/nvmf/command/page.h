/* A log page or Identify structure is written whole, and the host gets the part that it asked for. */
#pragma once

#include <stdbool.h>

#include "util/iov.h"

/* A zeroed one only measures. */
struct page {
	const struct iovec *iov;
	uint64_t offset;
	uint64_t length;
	uint64_t position;
};

/* The host's part starts as zeros: past the end, and because the buffers have held other hosts' data. */
static inline struct page page_open(const struct iovec *iov, uint64_t offset, uint64_t length)
{
	iov_zero(&(struct iov_cursor){ iov, 0 }, length);
	return (struct page){ .iov = iov, .offset = MIN(offset, INT64_MAX), .length = length };
}

/* Moves past `size` bytes if the host gets none of them, so that they need not be made. */
static inline bool page_skip(struct page *page, size_t size)
{
	if (page->position + size > page->offset && page->position < page->offset + page->length)
		return false;
	page->position += size;
	return true;
}

static inline void page_write(struct page *page, const void *data, size_t size)
{
	if (page_skip(page, size))
		return;

	uint64_t start = MAX(page->position, page->offset);
	uint64_t end = MIN(page->position + size, page->offset + page->length);

	iov_scatter(&(struct iov_cursor){ page->iov, start - page->offset },
		    (const char *)data + (start - page->position), end - start);
	page->position += size;
}
