/* What heddle-perf --verify makes of each kind of wrong data. */
#include "unit.h"

#include <errno.h>

#include "stamp.h"

#define SIZE 2048

static const struct stamp written = { .offset = 8192, .tag = 0x1234, .generation = 2 };

static void assert_fault(const void *data, enum stamp_history history, const char *message)
{
	struct error error;

	assert_int_equal(stamp_check(data, SIZE, written, history, &error), -EILSEQ);
	assert_contains(error.message, message);
}

static void any_flipped_bit_is_found(void **state)
{
	_Alignas(8) uint8_t data[SIZE];
	struct error error;

	stamp_fill(data, SIZE, written);
	assert_int_equal(stamp_check(data, SIZE, written, STAMP_WRITTEN, &error), SIZE);
	for (size_t bit = 0; bit < sizeof(data) * 8; bit++) {
		data[bit / 8] ^= 1U << bit % 8;
		assert_fault(data, STAMP_WRITTEN, "corrupt");
		assert_fault(data, STAMP_EARLIER, "corrupt");
		data[bit / 8] ^= 1U << bit % 8;
	}
}

static void one_wrong_sector_is_named_with_its_kind(void **state)
{
	static const struct {
		struct stamp found;
		const char *message;
	} cases[] = {
		{ { 9216, 0x1234, 1 }, "offset 9216: stale: it is from write 1, but the last was write 2" },
		{ { 512, 0x1234, 2 }, "offset 9216: misdirected: it was written to offset 512" },
		{ { 9216, 0x9999, 2 },
		  "offset 9216: stale or misdirected: it is from another run or namespace" },
	};
	_Alignas(8) uint8_t data[SIZE];

	stamp_fill(data, SIZE, written);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		stamp_fill(data + 1024, STAMP_SECTOR_SIZE, cases[i].found);
		assert_fault(data, STAMP_WRITTEN, cases[i].message);
	}
	memset(data + 1024, 0, STAMP_SECTOR_SIZE);
	assert_fault(data, STAMP_WRITTEN, "offset 9216: lost");
}

static void only_this_runs_data_is_wrong_where_it_has_not_written(void **state)
{
	_Alignas(8) uint8_t data[SIZE];
	struct error error;

	stamp_fill(data, SIZE, (struct stamp){ 0, 0x9999, 1 });
	assert_int_equal(stamp_check(data, SIZE, written, STAMP_UNTOUCHED, &error), 0);
	stamp_fill(data, SIZE, (struct stamp){ 0, written.tag, 1 });
	assert_fault(data, STAMP_UNTOUCHED, "misdirected");
}

static void an_earlier_runs_data_must_be_in_its_place_and_zeroes_prove_nothing(void **state)
{
	_Alignas(8) uint8_t data[SIZE] = { 0 };
	struct error error;

	stamp_fill(data, 1024, (struct stamp){ written.offset, 0x9999, 7 });
	assert_int_equal(stamp_check(data, SIZE, written, STAMP_EARLIER, &error), 1024);
	stamp_fill(data, 1024, (struct stamp){ 0, 0x9999, 7 });
	assert_fault(data, STAMP_EARLIER, "misdirected");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_flipped_bit_is_found),
		cmocka_unit_test(one_wrong_sector_is_named_with_its_kind),
		cmocka_unit_test(only_this_runs_data_is_wrong_where_it_has_not_written),
		cmocka_unit_test(an_earlier_runs_data_must_be_in_its_place_and_zeroes_prove_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
