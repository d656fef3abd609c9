/* For those who call libheddle and report through struct error. */
#pragma once

#include <heddle/heddle.h>

#include "util/error.h"

/* Takes over the library's error, and returns its code. */
static inline int error_from_library(struct error *error, const struct heddle_error *cause)
{
	return error_set(error, cause->code, "%s", cause->message);
}
