/* What crosses the public interface: errors, and structures that begin with their size. */
#pragma once

#include <heddle/heddle.h>

#include "util/error.h"
#include "util/sized.h"

/* Hands an error to the application, as one escaped line. `target` may be NULL. Returns the code. */
int host_export_error(struct heddle_error *target, const struct error *error);

/* The same, from a format. It has the value of its code. */
#define host_fail(target, code, ...) ERROR_RETURNING(host_format_error, target, code, __VA_ARGS__)
void host_format_error(struct heddle_error *target, int code, const char *format, ...) PRINTF_LIKE(3);

/*
 * The sizes that these structures had in the first release. A caller's may be larger but never smaller, so
 * that the sizeof a pointer does not drop a key unnoticed. They stay as they are when members are added.
 */
#define HOST_MIN_SIZE_CONTEXT_OPTIONS SIZED_UP_TO(heddle_context_options, flags)
#define HOST_MIN_SIZE_CONNECT_OPTIONS SIZED_UP_TO(heddle_connect_options, busy_poll_budget)
#define HOST_MIN_SIZE_QUEUE_OPTIONS SIZED_UP_TO(heddle_queue_options, commands)
#define HOST_MIN_SIZE_CONTROLLER_INFO SIZED_UP_TO(heddle_controller_info, host_nqn)
#define HOST_MIN_SIZE_PATH_INFO SIZED_UP_TO(heddle_path_info, last_error)
#define HOST_MIN_SIZE_NAMESPACE_INFO SIZED_UP_TO(heddle_namespace_info, eui64)
#define HOST_MIN_SIZE_QUEUE_COUNTERS SIZED_UP_TO(heddle_queue_counters, zerocopy_posts)

/* Copies options, which begin with their size and flags. What this version does not know must be zero. */
int host_import_options(void *known, size_t size, size_t min_size, const void *options, uint32_t known_flags,
			struct heddle_error *error);

/* strerror() of a negative errno, for any thread. */
const char *host_errno_text(int code);
