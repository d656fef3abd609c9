/* Sizes with units. The arithmetic is in integers, so that large sizes stay exact. */
#include "util/size.h"

#include <ctype.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define DIGITS "0123456789"
#define UNIT_BITS 10

static const char units[] = "KMGTPE";

/* The bytes in the unit, or 0 if it is none. */
static uint64_t read_unit(const char *text)
{
	if (!*text || strcasecmp(text, "B") == 0)
		return 1;

	const char *unit = strchr(units, toupper((unsigned char)*text));

	if (!unit || (text[1] && strcasecmp(text + 1, "B") != 0 && strcasecmp(text + 1, "iB") != 0))
		return 0;
	return UINT64_C(1) << (UNIT_BITS * (unit - units + 1));
}

int size_parse(const char *text, uint64_t *bytes, struct error *error)
{
	size_t whole = strspn(text, DIGITS);
	size_t decimals = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;
	const char *rest = text + whole + (decimals ? decimals + 1 : 0);
	uint64_t unit = read_unit(rest + (rest[0] == ' ' && rest[1]));
	uint64_t fraction = 0;

	if (!whole || !unit || (decimals && unit == 1))
		return error_set(error, -EINVAL,
				 "'%s' is no size; give bytes, or a number with K, M, G, T or P, such as 20G",
				 text);
	for (size_t i = decimals; i > 0; i--)
		fraction = (fraction + (uint64_t)(text[whole + i] - '0') * unit) / 10;
	/* strtoull() saturates. */
	if (__builtin_mul_overflow(strtoull(text, NULL, 10), unit, bytes) || *bytes > INT64_MAX - fraction)
		return error_set(error, -ERANGE, "'%s' is too large; a size must be below 8 EiB", text);
	*bytes += fraction;
	return 0;
}

const char *size_format(uint64_t bytes, char text[SIZE_TEXT_SIZE])
{
	double size = (double)bytes / KIB;
	size_t unit = 0;

	for (; size >= KIB; unit++)
		size /= KIB;
	if (bytes < KIB)
		snprintf(text, SIZE_TEXT_SIZE, "%u B", (unsigned int)bytes);
	else
		snprintf(text, SIZE_TEXT_SIZE, "%.4g %ciB", size, units[unit]);
	return text;
}
