/* Formatting of control-path errors. */
#include "util/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "util/text.h"

/* Formats into a copy first, because an argument may point into the old message. */
static void compose(struct error *error, const char *suffix, const char *format, va_list arguments)
{
	char text[ERROR_MESSAGE_SIZE];
	int length = vsnprintf(text, sizeof(text), format, arguments);

	if (suffix && length >= 0 && (size_t)length < sizeof(text))
		snprintf(text + length, sizeof(text) - (size_t)length, ": %s", suffix);
	text_copy(error->message, sizeof(error->message), text);
}

void error_format(struct error *error, int code, const char *format, ...)
{
	va_list arguments;

	error->code = code;
	va_start(arguments, format);
	compose(error, NULL, format, arguments);
	va_end(arguments);
}

void error_format_errno(struct error *error, int code, const char *format, ...)
{
	char buffer[128];
	va_list arguments;

	error->code = code;
	va_start(arguments, format);
	compose(error, strerror_r(-code, buffer, sizeof(buffer)), format, arguments);
	va_end(arguments);
}

int error_prefix(struct error *error, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	compose(error, error->message, format, arguments);
	va_end(arguments);
	return error->code;
}
