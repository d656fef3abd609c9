/* What crosses the public interface: errors, size-prefixed structures, timeouts and descriptors to sleep on.
 */
#pragma once

#include <heddle/heddle.h>

#include "util/error.h"

/* Hands an error to the application, as one escaped line. `target` may be NULL. Returns the code. */
int host_export_error(struct heddle_error *target, const struct error *error);

/* The same, from a format. It has the value of its code. */
#define host_fail(target, code, ...) ERROR_RETURNING(host_format_error, target, code, __VA_ARGS__)
void host_format_error(struct heddle_error *target, int code, const char *format, ...) PRINTF_LIKE(3);

/* Copies options, which begin with their size and flags. What this version does not know must be zero. */
int host_import_options(void *target, size_t size, const void *options, uint32_t known_flags,
			struct heddle_error *error);

/* For poll(): the milliseconds until `deadline`, rounded up, or HEDDLE_FOREVER. */
int host_timeout_ms(uint64_t deadline, uint64_t now);

/* `time` + `interval`, either of which may be NEVER. */
static inline uint64_t host_later(uint64_t time, uint64_t interval)
{
	return interval > UINT64_MAX - time ? UINT64_MAX : time + interval;
}

static inline uint64_t host_earlier(uint64_t a, uint64_t b)
{
	return MIN(a, b);
}

/* strerror() of a negative errno, for any thread. */
const char *host_errno_text(int code);

/* Makes an epoll set with an eventfd in it, whose event has a NULL pointer. Close them after a failure too.
 */
int host_open_wakeable(int *epoll_fd, int *wake_fd);
void host_close_wakeable(int epoll_fd, int wake_fd);
