/* What a read from the socket gives, with or without TLS. */
#pragma once

#include <errno.h>
#include <stdint.h>
#include <sys/types.h>

struct tcp_input {
	const uint8_t *next;
	size_t length;
};

/* What tcp_read() returns when recv() has returned 0 or less. */
static inline ssize_t tcp_read_failure(ssize_t length)
{
	if (length == 0)
		return -EPIPE;
	return errno == EAGAIN || errno == EINTR ? 0 : -errno;
}
