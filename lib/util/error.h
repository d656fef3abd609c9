/* Control-path errors: a code for programs, and a message that names the object, the cause and the remedy. */
#pragma once

#include "util/macros.h"

#define ERROR_MESSAGE_SIZE 768

struct error {
	int code; /* A negative errno. */
	char message[ERROR_MESSAGE_SIZE];
};

void error_format(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3);
void error_format_errno(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3);

/* Each fills in `error` and has the value of its code, so that `return error_set(...)` works. */
#define error_set(error, code, ...) ERROR_RETURNING(error_format, error, code, __VA_ARGS__)
/* Appends ": " and the code's strerror() text. */
#define error_set_errno(error, code, ...) ERROR_RETURNING(error_format_errno, error, code, __VA_ARGS__)

/* A macro, so that the compiler and the analyser see which value the caller returns. */
#define ERROR_RETURNING(function, error, code, ...)        \
	({                                                 \
		int error_code_ = (code);                  \
		function(error, error_code_, __VA_ARGS__); \
		error_code_;                               \
	})

/* Puts context and ": " before the message. Returns the code. */
int error_prefix(struct error *error, const char *format, ...) PRINTF_LIKE(2);

/* How an asynchronous control operation ends. `error` is NULL on success, and valid only during the call. */
typedef void done_fn(void *context, const struct error *error);
