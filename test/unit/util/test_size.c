/* Sizes with units. */
#include "unit.h"

#include <errno.h>

#include "util/size.h"

static void every_unit_is_a_power_of_1024(void **state)
{
	static const struct {
		const char *text;
		uint64_t bytes;
	} cases[] = {
		{ "0", 0 },
		{ "010", 10 },
		{ "512B", 512 },
		{ "128k", 128 << 10 },
		{ "20G", UINT64_C(20) << 30 },
		{ "20gb", UINT64_C(20) << 30 },
		{ "20 GiB", UINT64_C(20) << 30 },
		{ "1.5T", UINT64_C(3) << 39 },
		{ "0.001K", 1 },
		{ "7.999999999999999999999999E", INT64_MAX },
		{ "9223372036854775807", INT64_MAX },
	};
	struct error error;
	uint64_t bytes;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(size_parse(cases[i].text, &bytes, &error), 0);
		assert_int_equal(bytes, cases[i].bytes);
	}
}

static void what_is_no_size_is_refused_and_quoted(void **state)
{
	static const char *const malformed[] = { "",	 "G",	 "-1G", "1.5", "1.G",  ".5G",
						 "1,5G", "20GG", "20X", "1e3", "0x10", "20 " };
	static const char *const huge[] = { "8E", "16E", "9223372036854775808", "99999999999999999999999" };
	struct error error;
	uint64_t bytes;

	for (size_t i = 0; i < ARRAY_SIZE(malformed); i++) {
		assert_int_equal(size_parse(malformed[i], &bytes, &error), -EINVAL);
		assert_contains(error.message, malformed[i]);
	}
	for (size_t i = 0; i < ARRAY_SIZE(huge); i++)
		assert_int_equal(size_parse(huge[i], &bytes, &error), -ERANGE);
}

static void a_printed_size_reads_back_within_its_four_digits(void **state)
{
	char text[SIZE_TEXT_SIZE];
	struct error error;
	uint64_t bytes;

	assert_string_equal(size_format(0, text), "0 B");
	assert_string_equal(size_format(UINT64_C(3) << 39, text), "1.5 TiB");
	assert_string_equal(size_format(UINT64_MAX, text), "16 EiB");
	for (uint64_t size = 1; size < INT64_MAX / 2; size += size / 7 + 1) {
		assert_int_equal(size_parse(size_format(size, text), &bytes, &error), 0);
		assert_in_range(bytes, size - size / 1000, size + size / 1000);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_unit_is_a_power_of_1024),
		cmocka_unit_test(what_is_no_size_is_refused_and_quoted),
		cmocka_unit_test(a_printed_size_reads_back_within_its_four_digits),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
