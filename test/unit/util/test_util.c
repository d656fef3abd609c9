/* The helpers of lib/util. */
#include "unit.h"

#include <errno.h>
#include <stdlib.h>

#include "util/cpuset.h"
#include "util/crc32c.h"
#include "util/hash.h"
#include "util/histogram.h"
#include "util/iov.h"
#include "util/text.h"
#include "util/uuid.h"

static void masks_and_lists_name_the_same_cores_beyond_64(void **state)
{
	static const char *const cases[][2] = {
		{ "0x3", "0-1" },
		{ "F0", "4-7" },
		{ "[0, 2,4-7]", "0,2,4-7" },
		{ "1,3", "1,3" },
		{ "[64-65,200]", "64-65,200" },
		{ "0x30000000000000001", "0,64-65" },
	};
	struct error error;
	cpu_set_t set;
	char text[64];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(cpuset_parse(&set, cases[i][0], &error), 0);
		cpuset_format(&set, text, sizeof(text));
		assert_string_equal(text, cases[i][1]);
	}
}

static void a_bad_core_set_is_refused_and_quoted(void **state)
{
	static const char *const cases[] = {
		"", "0x", "0", "0xg", "[", "[]", "[1", "[2-1]", "[1,]", "[99999]"
	};
	struct error error;
	cpu_set_t set;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(cpuset_parse(&set, cases[i], &error), -EINVAL);
		assert_contains(error.message, cases[i]);
	}
}

static void crc32c_matches_rfc_3720_in_any_two_parts(void **state)
{
	uint8_t ascending[32];

	for (size_t i = 0; i < sizeof(ascending); i++)
		ascending[i] = (uint8_t)i;
	for (size_t cut = 0; cut <= sizeof(ascending); cut++)
		assert_int_equal(crc32c(crc32c(0, ascending, cut), ascending + cut, 32 - cut), 0x46dd794e);
}

static void escaped_text_is_one_line_of_utf8(void **state)
{
	char text[64];

	text_escape(text, sizeof(text), "a\nb\x1b[2J \xc3\xa9 \xff \xc2\x9b \xed\xa0\x80");
	assert_string_equal(text, "a\\x0ab\\x1b[2J \xc3\xa9 \\xff \\xc2\\x9b \\xed\\xa0\\x80");
	assert_int_equal(text_escape(text, 3, "a\xc3\xa9"), 1);
	assert_true(text_is_printable("\xe2\x82\xac"));
	assert_false(text_is_printable("\xe2\x82"));
	/* Overlong forms, what lies past U+10FFFF, and a lone continuation byte. */
	text_escape(text, sizeof(text), "\xc0\xaf \xe0\x82\xa9 \xf4\x90\x80\x80 \xa9\xf4\x8f\xbf\xbf");
	assert_string_equal(text, "\\xc0\\xaf \\xe0\\x82\\xa9 \\xf4\\x90\\x80\\x80 \\xa9\xf4\x8f\xbf\xbf");
}

static void numbers_are_read_strictly(void **state)
{
	static const char *const bad[] = { "", "-1", " 1", "1 ", "1k", "0x", "256", "18446744073709551616" };
	uint64_t value;

	assert_true(text_to_number("010", 255, &value));
	assert_int_equal(value, 10);
	assert_true(text_to_number("0xFf", 255, &value));
	assert_int_equal(value, 255);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_false(text_to_number(bad[i], 255, &value));
}

static void an_error_gains_context_in_front(void **state)
{
	struct error error;

	assert_int_equal(error_set_errno(&error, -ENOENT, "cannot open %s", "a"), -ENOENT);
	assert_int_equal(error_prefix(&error, "bdev %d", 7), -ENOENT);
	assert_string_equal(error.message, "bdev 7: cannot open a: No such file or directory");
}

static void derived_uuids_never_change(void **state)
{
	struct uuid uuid = uuid_derive("heddle", 6);
	char text[UUID_TEXT_SIZE];

	uuid_to_text(&uuid, text);
	assert_string_equal(text, "221435dc-def4-5b19-a02d-15219cac5902");
}

static void a_percentile_is_at_most_a_64th_above_the_value(void **state)
{
	struct histogram *histogram = malloc(sizeof(*histogram));
	uint64_t seed = 1;

	for (int round = 0; round < 1000; round++) {
		uint64_t value = random_next(&seed);

		value >>= random_below(&seed, 64);
		memset(histogram, 0, sizeof(*histogram));
		histogram_add(histogram, value);
		assert_in_range(histogram_percentile(histogram, 50) - value, 0, value / 64);
	}
	free(histogram);
}

static void gather_returns_what_scatter_wrote_over_any_vector(void **state)
{
	uint64_t seed = 2;

	for (int round = 0; round < 1000; round++) {
		uint8_t store[8][16];
		uint8_t in[128];
		uint8_t out[128];
		struct iovec iov[8];

		for (size_t i = 0; i < ARRAY_SIZE(iov); i++)
			iov[i] = (struct iovec){ store[7 - i], random_below(&seed, 17) };
		for (size_t i = 0; i < sizeof(in); i++)
			in[i] = (uint8_t)random_next(&seed);

		size_t total = iov_length(iov, ARRAY_SIZE(iov));
		size_t offset = random_below(&seed, total + 1);

		iov_scatter(&(struct iov_cursor){ iov, 0 }, in, total);
		iov_gather(&(struct iov_cursor){ iov, offset }, out, total - offset);
		assert_memory_equal(out, in + offset, total - offset);
	}
}

static void a_nontemporal_gather_copies_exactly_its_range_at_any_alignment(void **state)
{
	uint64_t seed = 7;

	for (int round = 0; round < 2000; round++) {
		uint8_t in[600];
		uint8_t out[800] = { 0 };
		uint8_t expected[sizeof(out)] = { 0 };
		size_t length = random_below(&seed, sizeof(in) + 1);
		size_t cut = random_below(&seed, length + 1);
		size_t start = random_below(&seed, sizeof(out) - sizeof(in));
		struct iovec iov[] = { { in, cut }, { in + cut, length - cut } };

		for (size_t i = 0; i < sizeof(in); i++)
			in[i] = (uint8_t)random_next(&seed);
		memcpy(expected + start, in, length);
		iov_gather_nontemporal(&(struct iov_cursor){ iov, 0 }, out + start, length);
		assert_memory_equal(out, expected, sizeof(out));
	}
}

static void a_hash_table_keeps_equal_keys_in_order_while_it_grows_and_empties(void **state)
{
	enum {
		KEYS = 333,
		NODES = 3 * KEYS
	};
	static struct hash_node nodes[NODES];
	static unsigned int keys[NODES];
	struct hash_table table = { 0 };

	for (unsigned int i = 0; i < NODES; i++) {
		keys[i] = i % KEYS;
		hash_add(&table, &nodes[i], &keys[i], sizeof(keys[i]));
	}
	assert_true(table.mask + 1 >= NODES);
	assert_null(hash_find(&table, &keys[0], sizeof(keys[0]) - 1));
	for (unsigned int i = 0; i < NODES; i++) {
		assert_ptr_equal(hash_find(&table, &keys[i], sizeof(keys[i])), &nodes[i]);
		assert_ptr_equal(hash_find_next(&table, &nodes[i]),
				 i + KEYS < NODES ? &nodes[i + KEYS] : NULL);
		hash_remove(&table, &nodes[i]);
	}
	assert_null(hash_find(&table, &keys[0], sizeof(keys[0])));
	assert_null(table.buckets);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(masks_and_lists_name_the_same_cores_beyond_64),
		cmocka_unit_test(a_bad_core_set_is_refused_and_quoted),
		cmocka_unit_test(crc32c_matches_rfc_3720_in_any_two_parts),
		cmocka_unit_test(escaped_text_is_one_line_of_utf8),
		cmocka_unit_test(numbers_are_read_strictly),
		cmocka_unit_test(an_error_gains_context_in_front),
		cmocka_unit_test(derived_uuids_never_change),
		cmocka_unit_test(a_percentile_is_at_most_a_64th_above_the_value),
		cmocka_unit_test(a_hash_table_keeps_equal_keys_in_order_while_it_grows_and_empties),
		cmocka_unit_test(gather_returns_what_scatter_wrote_over_any_vector),
		cmocka_unit_test(a_nontemporal_gather_copies_exactly_its_range_at_any_alignment),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
