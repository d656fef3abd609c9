/* The parser when memory runs out. The program is linked with malloc() wrapped. */
#include "unit.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>

#include "schema/json_memory.h"
#include "util/macros.h"

static __thread struct {
	unsigned int count;
	unsigned int first; /* The first allocation that fails; 0 for none. */
	unsigned int last;
} plan;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
void *__real_malloc(size_t size);
void *__wrap_malloc(size_t size);

void *__wrap_malloc(size_t size)
{
	plan.count++;
	return plan.first && plan.count >= plan.first && plan.count <= plan.last ? NULL : __real_malloc(size);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static int parse(const char *text, unsigned int first, unsigned int last, json_t **value)
{
	plan.count = 0;
	plan.first = first;
	plan.last = last;

	int result = json_memory_parse(text, strlen(text), JSON_DECODE_ANY, value, NULL);

	plan.first = 0;
	return result;
}

static void fail_each_allocation(const char *text)
{
	json_t *value;
	int result = parse(text, 0, 0, &value);
	unsigned int count = plan.count;
	json_t *expected = json_loads(text, JSON_DECODE_ANY, NULL);

	assert_true(expected ? result == 0 && json_equal(value, expected) : result == -EINVAL);
	json_decref(expected);
	json_decref(value);
	for (unsigned int nth = 1; nth <= count; nth++) {
		assert_int_equal(parse(text, nth, nth, &value), -ENOMEM);
		assert_null(value);
		assert_int_equal(parse(text, nth, UINT_MAX, &value), -ENOMEM);
		assert_null(value);
	}
}

/* The token's buffer grows at 16, 32, 64 and 128 bytes, and each byte of each ending comes to lie there. */
static void a_failed_allocation_is_reported_wherever_it_falls(void **state)
{
	static const char *const forms[][2] = {
		{ "\"", "\"" },
		{ "[\"", "\\u20ac\\\"\U0001F600\"]" },
		{ "{\"",
		  "\": [1, 2, 3, 4, 5, 6, 7, 8, 9, {}, \"a string that is longer than the first buffer\"]}" },
		{ "[1", ", true]" },
		{ "[0.", "e-1]" },
		{ "[\"", "\n\"]" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
		for (int length = 1; length < 140; length++) {
			char text[256];

			snprintf(text, sizeof(text), "%s%0*d%s", forms[i][0], length, 7, forms[i][1]);
			fail_each_allocation(text);
		}
	}
}

static void *fail_once(void *count)
{
	plan.first = plan.last = 1;
	json_decref(json_object());
	*(unsigned int *)count = json_memory_failures();
	return NULL;
}

static void each_thread_counts_its_own_failures(void **state)
{
	unsigned int before = json_memory_failures();
	unsigned int counted;
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, fail_once, &counted), 0);
	pthread_join(thread, NULL);
	assert_int_equal(counted, 1);
	assert_int_equal(json_memory_failures(), before);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_failed_allocation_is_reported_wherever_it_falls),
		cmocka_unit_test(each_thread_counts_its_own_failures),
	};

	json_memory_watch();
	return cmocka_run_group_tests(tests, NULL, NULL);
}
