/* What crosses the public interface. */
#include "host/abi.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "util/text.h"

struct options_head {
	uint32_t size;
	uint32_t flags;
};

int host_export_error(struct heddle_error *target, const struct error *error)
{
	if (target) {
		target->code = error->code;
		text_escape(target->message, sizeof(target->message), error->message);
	}
	return error->code;
}

void host_format_error(struct heddle_error *target, int code, const char *format, ...)
{
	struct error error = { .code = code };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(error.message, sizeof(error.message), format, arguments);
	va_end(arguments);
	host_export_error(target, &error);
}

const char *host_errno_text(int code)
{
	const char *text = strerrordesc_np(-code);

	return text ? text : "Unknown error";
}

int host_import_options(void *known, size_t size, size_t min_size, const void *options, uint32_t known_flags,
			struct heddle_error *error)
{
	const struct options_head *head = known;

	memset(known, 0, size);
	if (!options)
		return 0;

	int result = sized_import(known, size, min_size, options);

	if (result == -EINVAL)
		return host_fail(error, -EINVAL, "options.size is wrong: set it to the sizeof the structure");
	if (result < 0)
		return host_fail(error, -E2BIG,
				 "an option is set that libheddle %s does not know: upgrade it",
				 HEDDLE_BUILD_VERSION);
	if (head->flags & ~known_flags)
		return host_fail(error, -EINVAL, "options.flags 0x%x is unknown to libheddle %s",
				 head->flags & ~known_flags, HEDDLE_BUILD_VERSION);
	return 0;
}
