/* Regions, domains and bounce buffers, through a domain that only counts. */
#include <heddle/heddle.h>
#include <stdlib.h>
#include <sys/uio.h>

#include "host/memory.h"
#include "unit.h"
#include "util/random.h"

#define PIECES 16
#define PIECE 100

static char space[PIECES * PIECE];
static atomic_int mapped, domains, maps_until_failure;

static int create(void *key, struct host_domain **domain, struct error *error)
{
	*domain = malloc(sizeof(**domain));
	domains++;
	return *domain ? 0 : error_set(error, -ENOMEM, "out of memory");
}

static void destroy(struct host_domain *domain)
{
	domains--;
	free(domain);
}

static int map(struct host_domain *domain, struct host_mapping *mapping, struct error *error)
{
	if (--maps_until_failure == 0)
		return error_set(error, -EPERM, "refused");
	mapping->handle = domain;
	mapped++;
	return 0;
}

static void unmap(struct host_domain *domain, struct host_mapping *mapping)
{
	mapped -= mapping->handle == domain;
}

static const struct host_domain_ops ops = { create, destroy, map, unmap };

struct rig {
	struct host_memory memory;
	struct host_memory_view view;
	struct heddle_region *regions[PIECES];
	struct error error;
	atomic_bool stopping;
};

static int add(struct rig *rig, size_t index)
{
	return host_memory_register(&rig->memory, space + index * PIECE, PIECE, &rig->regions[index],
				    &rig->error);
}

static void toggle(struct rig *rig, size_t index)
{
	if (rig->regions[index]) {
		heddle_region_deregister(rig->regions[index]);
		rig->regions[index] = NULL;
	} else {
		add(rig, index);
	}
}

/* Region 0 is there before the domain is. */
static void open_rig(struct rig *rig)
{
	struct host_domain *domain;

	maps_until_failure = 0;
	host_memory_init(&rig->memory);
	assert_int_equal(add(rig, 0), 0);
	assert_int_equal(host_domain_get(&rig->memory, &ops, rig, &domain, &rig->error), 0);
	assert_int_equal(host_memory_view_open(&rig->view, domain, &rig->error), 0);
	host_domain_put(domain);
}

static void close_rig(struct rig *rig)
{
	host_memory_view_close(&rig->view);
	assert_int_equal(domains, 0);
	assert_int_equal(mapped, 0);
	host_memory_destroy(&rig->memory);
}

static void an_address_finds_its_region_exactly_while_that_is_registered(void **state)
{
	struct rig rig = { 0 };
	uint64_t seed = 1;

	open_rig(&rig);
	for (int round = 0; round < 2000; round++) {
		toggle(&rig, random_below(&seed, PIECES));
		for (size_t i = 0; i < PIECES; i++) {
			char *start = space + i * PIECE;
			const struct host_mapping *first = host_memory_view_find(&rig.view, start);

			assert_ptr_equal(first ? first->start : NULL, rig.regions[i] ? start : NULL);
			assert_ptr_equal(host_memory_view_find(&rig.view, start + PIECE - 1), first);
		}
	}
	close_rig(&rig);
}

static void the_region_that_was_found_last_is_forgotten_when_it_is_deregistered(void **state)
{
	struct rig rig = { 0 };

	open_rig(&rig);
	for (int round = 0; round < 2; round++) {
		toggle(&rig, 1);
		assert_non_null(host_memory_view_find(&rig.view, space + PIECE));
		/* Registering makes a new snapshot, and only that one learns of what follows. */
		if (round == 1)
			toggle(&rig, 2);
		toggle(&rig, 1);
		assert_null(host_memory_view_find(&rig.view, space + PIECE));
	}
	close_rig(&rig);
}

static void *churn(void *argument)
{
	struct rig *rig = argument;
	uint64_t seed = 2;

	for (int round = 0; round < 20000; round++)
		toggle(rig, 1 + random_below(&seed, PIECES - 1));
	rig->stopping = true;
	return NULL;
}

static void a_region_stays_visible_while_another_thread_changes_the_rest(void **state)
{
	struct rig rig = { 0 };
	unsigned int misses = 0;
	pthread_t thread;

	open_rig(&rig);
	assert_int_equal(pthread_create(&thread, NULL, churn, &rig), 0);
	while (!rig.stopping) {
		const struct host_mapping *mapping = host_memory_view_find(&rig.view, space + 1);

		misses += !mapping || mapping->start != space;
	}
	pthread_join(thread, NULL);
	assert_int_equal(misses, 0);
	close_rig(&rig);
}

static void a_failure_to_map_leaves_nothing_mapped(void **state)
{
	struct rig rig = { 0 };
	struct host_domain *second;

	open_rig(&rig);
	assert_int_equal(add(&rig, 1), 0);
	maps_until_failure = 2;
	assert_int_equal(host_domain_get(&rig.memory, &ops, space, &second, &rig.error), -EPERM);
	assert_int_equal(host_domain_get(&rig.memory, &ops, space, &second, &rig.error), 0);
	maps_until_failure = 2;
	assert_int_equal(add(&rig, 2), -EPERM);
	assert_null(host_memory_view_find(&rig.view, space + (size_t)2 * PIECE));
	host_domain_put(second);
	close_rig(&rig);
}

static void bounce_buffers_never_overlap_and_all_come_back(void **state)
{
	struct rig rig = { 0 };
	struct iovec taken[PIECES] = { 0 };
	uint64_t seed = 3;

	open_rig(&rig);
	for (int round = 0; round < 5000 + PIECES; round++) {
		struct iovec *slot =
			&taken[round < 5000 ? random_below(&seed, PIECES) : (size_t)round - 5000];

		if (slot->iov_base)
			host_arena_free(&rig.view, slot->iov_base, slot->iov_len);
		slot->iov_len = 1 + random_below(&seed, 128 * KIB);
		slot->iov_base = round < 5000 ? host_arena_alloc(&rig.view, slot->iov_len) : NULL;
		for (const struct iovec *other = taken; slot->iov_base && other < taken + PIECES; other++)
			assert_true(other == slot || !other->iov_base ||
				    (uintptr_t)other->iov_base - (uintptr_t)slot->iov_base >= slot->iov_len);
	}
	assert_ptr_equal(host_arena_alloc(&rig.view, HOST_ARENA_SIZE), rig.view.arena.start);
	assert_null(host_arena_alloc(&rig.view, 1));
	close_rig(&rig);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_address_finds_its_region_exactly_while_that_is_registered),
		cmocka_unit_test(the_region_that_was_found_last_is_forgotten_when_it_is_deregistered),
		cmocka_unit_test(a_region_stays_visible_while_another_thread_changes_the_rest),
		cmocka_unit_test(a_failure_to_map_leaves_nothing_mapped),
		cmocka_unit_test(bounce_buffers_never_overlap_and_all_come_back),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
