/* The stream of requests, cut at every byte. */
#include <errno.h>
#include <stdlib.h>

#include "rpc/frame.h"
#include "unit.h"

/* Offers the stream in pieces of `step` bytes after a first one of `first`. Returns 0 or the failure. */
static ssize_t feed(const char *stream, size_t length, size_t first, size_t step, json_t *values,
		    struct error *error)
{
	struct frame frame = { 0 };
	size_t consumed = 0;

	for (size_t arrived = first;; arrived = MIN(arrived + step, length)) {
		json_t *value;
		ssize_t size;

		while ((size = frame_next(&frame, stream + consumed, arrived - consumed, &value, error)) >
		       0) {
			consumed += (size_t)size;
			json_array_append_new(values, value);
		}
		if (size < 0 || arrived == length)
			return size;
	}
}

static void values_are_found_wherever_the_stream_is_cut(void **state)
{
#define FIRST                                                                               \
	"{\"a\": \"}]\\\"\\\\\", \"\u00e9\u20ac\U0001F600\": [true, false, null, -1.5e+3, " \
	"\"\\u00e9\\ud83d\\ude00\"]}"
#define SECOND "[{},\r\n {\"b\": {\"c\": 10}}]"
	static const char stream[] = "\xef\xbb\xbf" FIRST SECOND " \n{}";
	json_t *expected = json_loads("[" FIRST "," SECOND ",{}]", 0, NULL);
	size_t length = sizeof(stream) - 1;
	struct error error;

	for (size_t cut = 0; cut <= length + 1; cut++) {
		json_t *values = json_array();

		if (feed(stream, length, cut > length ? 0 : cut, cut > length ? 1 : length, values, &error) <
		    0)
			fail_msg("cut at %zu: %s", cut, error.message);
		assert_true(json_equal(values, expected));
		json_decref(values);
	}
	json_decref(expected);
}

static void a_mistake_is_reported_without_waiting_for_more(void **state)
{
	static const char *const streams[] = { "GET / HTTP/1.1\r\n", "7 ", "{\"a\": nonsense ",
					       "{\"a\": \"open}\n ", "{]", "{\"a\": 1, \"a\": 2}",
					       "{\"a\": \"\xff\"}",  "{}}" };
	struct error error;

	for (size_t i = 0; i < ARRAY_SIZE(streams); i++)
		assert_int_equal(feed(streams[i], strlen(streams[i]), 0, 1, NULL, &error), -EINVAL);
}

static void a_zero_byte_is_refused_wherever_it_stands(void **state)
{
	static const char request[] = "{\"a\": [1, true]}";
	char stream[sizeof(request)];
	struct error error;

	for (size_t place = 0; place < strlen(request); place++) {
		memcpy(stream, request, place);
		stream[place] = '\0';
		memcpy(stream + place + 1, request + place, strlen(request) - place);
		assert_int_equal(feed(stream, sizeof(stream), sizeof(stream), 1, NULL, &error), -EINVAL);
	}
}

static void the_limits_are_exact(void **state)
{
	char *stream = malloc(RPC_MAX_REQUEST + 1);
	struct error error;

	assert_non_null(stream);
	for (size_t extra = 0; extra <= 1; extra++) {
		size_t depth = RPC_MAX_DEPTH + extra;
		size_t size = RPC_MAX_REQUEST + extra;

		memset(stream, '[', depth);
		memset(stream + depth, ']', depth);
		assert_int_equal(feed(stream, 2 * depth, 0, 1, NULL, &error), extra ? -EMSGSIZE : 0);
		memset(stream + 1, ' ', size - 2);
		stream[size - 1] = ']';
		assert_int_equal(feed(stream, size, 0, 64 * KIB, NULL, &error), extra ? -EMSGSIZE : 0);
	}
	free(stream);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(values_are_found_wherever_the_stream_is_cut),
		cmocka_unit_test(a_mistake_is_reported_without_waiting_for_more),
		cmocka_unit_test(a_zero_byte_is_refused_wherever_it_stands),
		cmocka_unit_test(the_limits_are_exact),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
