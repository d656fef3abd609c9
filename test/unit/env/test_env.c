/* Chunks and the devices that they are registered with. The guest runs this with hugepages too. */
#include "unit.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>

#include "env/env.h"

struct test_device {
	struct env_device device;
	int attached;
	int limit;
};

static int attach(struct env_device *device, const struct env_chunk *chunk, void **value, struct error *error)
{
	struct test_device *own = container_of(device, struct test_device, device);

	if (own->attached == own->limit)
		return error_set(error, -ENOMEM, "the test device is full");
	own->attached++;
	*value = chunk->address;
	return 0;
}

static void detach(struct env_device *device, const struct env_chunk *chunk, void *value)
{
	assert_ptr_equal(value, chunk->address);
	container_of(device, struct test_device, device)->attached--;
}

static struct test_device device_for(int limit)
{
	return (struct test_device){ .device = { .attach = attach, .detach = detach }, .limit = limit };
}

static void starting_leaves_the_affinity_alone(void **state)
{
	cpu_set_t before;
	cpu_set_t after;

	assert_int_equal(sched_getaffinity(0, sizeof(before), &before), 0);
	env_start(&(struct env_options){ .no_huge = false });
	assert_int_equal(sched_getaffinity(0, sizeof(after), &after), 0);
	assert_true(CPU_EQUAL(&before, &after));
}

static void a_chunk_is_zeroed_also_when_its_memory_was_used_before(void **state)
{
	for (int round = 0; round < 2; round++) {
		struct env_chunk *chunk = env_chunk_create(ENV_CHUNK_UNIT + 1, 0);
		char *bytes = chunk->address;

		assert_int_equal(chunk->size, 2 * ENV_CHUNK_UNIT);
		assert_int_equal((uintptr_t)bytes % ENV_CHUNK_UNIT, 0);
		assert_true(bytes[0] == 0 && memcmp(bytes, bytes + 1, chunk->size - 1) == 0);
		memset(bytes, 0xff, chunk->size);
		print_message("# the chunk is %s\n", chunk->huge ? "huge" : "ordinary");
		env_chunk_destroy(chunk);
	}
}

static void chunks_of_one_unit_do_not_overlap_and_come_back_zeroed(void **state)
{
	struct env_chunk *chunks[64];
	int huge = 0;

	for (size_t i = 0; i < ARRAY_SIZE(chunks); i++) {
		chunks[i] = env_chunk_create(ENV_CHUNK_UNIT, 0);
		assert_int_equal((uintptr_t)chunks[i]->address % ENV_CHUNK_UNIT, 0);
		*(size_t *)chunks[i]->address = i + 1;
		huge += chunks[i]->huge;
	}
	print_message("# %d of %zu chunks are huge\n", huge, ARRAY_SIZE(chunks));
	env_chunk_destroy(chunks[1]);
	chunks[1] = env_chunk_create(ENV_CHUNK_UNIT, 0);
	for (size_t i = 0; i < ARRAY_SIZE(chunks); i++) {
		assert_int_equal(*(size_t *)chunks[i]->address, i == 1 ? 0 : i + 1);
		env_chunk_destroy(chunks[i]);
	}
}

static void ordinary_memory_serves_beyond_the_hugepages_and_absurd_sizes_fail(void **state)
{
	struct env_chunk *chunk = env_chunk_create(env_memory_size() & ~(ENV_CHUNK_UNIT - 1), ENV_ANY_NODE);

	assert_non_null(chunk);
	assert_false(chunk->huge);
	env_chunk_destroy(chunk);
	assert_null(env_chunk_create(SIZE_MAX, ENV_ANY_NODE));
	assert_null(env_chunk_create(0, ENV_ANY_NODE));
}

static void devices_get_the_chunks_from_before_and_after_them(void **state)
{
	struct test_device first = device_for(2);
	struct test_device second = device_for(2);
	struct error error;

	assert_int_equal(env_device_register(&first.device, &error), 0);
	struct env_chunk *early = env_chunk_create(1, ENV_ANY_NODE);
	assert_int_equal(env_device_register(&second.device, &error), 0);
	struct env_chunk *late = env_chunk_create(1, ENV_ANY_NODE);

	assert_ptr_equal(env_chunk_value(early, &first.device), early->address);
	assert_ptr_equal(env_chunk_value(early, &second.device), early->address);
	assert_ptr_equal(env_chunk_value(late, &second.device), late->address);
	env_device_unregister(&first.device);
	env_chunk_destroy(early);
	assert_int_equal(first.attached, 0);
	assert_int_equal(second.attached, 1);
	env_chunk_destroy(late);
	assert_int_equal(second.attached, 0);
	env_device_unregister(&second.device);
}

static void a_device_that_refuses_harms_no_chunk(void **state)
{
	struct test_device early = device_for(1);
	struct test_device late = device_for(1);
	struct error error;

	assert_int_equal(env_device_register(&early.device, &error), 0);

	struct env_chunk *taken = env_chunk_create(1, ENV_ANY_NODE);
	struct env_chunk *refused = env_chunk_create(1, ENV_ANY_NODE);

	assert_non_null(refused);
	assert_null(env_chunk_value(refused, &early.device));
	assert_int_equal(env_device_register(&late.device, &error), -ENOMEM);
	assert_int_equal(late.attached, 0);
	env_chunk_destroy(refused);
	env_chunk_destroy(taken);
	assert_int_equal(early.attached, 0);
	env_device_unregister(&early.device);
}

static int stop(void **state)
{
	env_stop();
	return 0;
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(starting_leaves_the_affinity_alone),
		cmocka_unit_test(a_chunk_is_zeroed_also_when_its_memory_was_used_before),
		cmocka_unit_test(chunks_of_one_unit_do_not_overlap_and_come_back_zeroed),
		cmocka_unit_test(ordinary_memory_serves_beyond_the_hugepages_and_absurd_sizes_fail),
		cmocka_unit_test(devices_get_the_chunks_from_before_and_after_them),
		cmocka_unit_test(a_device_that_refuses_harms_no_chunk),
	};

	return cmocka_run_group_tests(tests, NULL, stop);
}
