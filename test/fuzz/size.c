/* Sizes with units: what is taken agrees with floating point, and what is printed is taken. */
#include "fuzz.h"

#include <ctype.h>

#include "util/size.h"

static void check(const char *text, uint64_t bytes)
{
	static const char units[] = "KMGTPE";
	size_t digits = strspn(text, "0123456789.");
	char *number = strndup(text, digits);
	const char *rest = text + digits + (text[digits] == ' ');
	const char *unit = *rest ? strchr(units, toupper((unsigned char)*rest)) : NULL;
	char printed[SIZE_TEXT_SIZE];
	struct error error;

	require(number && bytes <= INT64_MAX);

	double exact = strtod(number, NULL) * (double)(UINT64_C(1) << (unit ? 10 * (unit - units + 1) : 0));

	require((double)bytes <= exact * (1 + 1e-12) && (double)bytes + 1 >= exact * (1 - 1e-12));
	require(bytes > INT64_MAX / 2 || size_parse(size_format(bytes, printed), &bytes, &error) == 0);
	free(number);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	char *text = take_text(&input);
	struct error error;
	uint64_t bytes;

	if (size_parse(text, &bytes, &error) == 0)
		check(text, bytes);
	free(text);
	return 0;
}
