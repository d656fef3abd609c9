/* Regions, their mappings in each domain, and the snapshots through which queues find them with no lock. */
#include "host/memory.h"

#include <heddle/heddle.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "util/assert.h"

struct heddle_region {
	struct list link;
	struct host_memory *memory;
	char *start;
	size_t length;
	struct host_mapping mappings[HOST_MAX_DOMAINS];
};

static const struct host_span no_span;

/* The regions at some moment, by address. */
struct host_snapshot {
	unsigned int references; /* Under snapshot_lock. */
	size_t count;
	struct host_span entries[];
};

void host_memory_init(struct host_memory *memory)
{
	*memory = (struct host_memory){ 0 };
	pthread_mutex_init(&memory->lock, NULL);
	pthread_mutex_init(&memory->snapshot_lock, NULL);
	list_init(&memory->regions);
}

/* Gives up one snapshot, if any. With `renew`, returns a reference to the current one. */
static struct host_snapshot *swap_snapshot(struct host_memory *memory, struct host_snapshot *old, bool renew)
{
	pthread_mutex_lock(&memory->snapshot_lock);

	debug_assert(!old || old->references > 0);

	struct host_snapshot *current = renew ? atomic_load(&memory->snapshot) : NULL;
	bool last = old && --old->references == 0;

	if (current)
		current->references++;
	pthread_mutex_unlock(&memory->snapshot_lock);
	if (last)
		free(old);
	return current;
}

static int publish(struct host_memory *memory)
{
	size_t count = 0;

	list_for_each(struct heddle_region, region, &memory->regions, link)
		count++;

	struct host_snapshot *new = malloc(sizeof(*new) + count * sizeof(new->entries[0]));

	if (!new)
		return -ENOMEM;
	new->references = 1;
	new->count = 0;
	list_for_each(struct heddle_region, region, &memory->regions, link)
		new->entries[new->count++] =
			(struct host_span){ (uintptr_t)region->start, region->length, region };
	swap_snapshot(memory, atomic_exchange(&memory->snapshot, new), false);
	return 0;
}

static struct host_span *search(struct host_snapshot *snapshot, uintptr_t address)
{
	size_t low = 0;
	size_t high = snapshot ? snapshot->count : 0;

	while (low < high) {
		size_t middle = low + (high - low) / 2;
		struct host_span *entry = &snapshot->entries[middle];

		if (address < entry->start)
			high = middle;
		else if (!host_span_holds(entry, address))
			low = middle + 1;
		else
			return entry;
	}
	return NULL;
}

const struct host_mapping *host_memory_view_search(struct host_memory_view *view, const void *address)
{
	struct host_memory *memory = view->domain->memory;

	if ((uintptr_t)address - (uintptr_t)view->arena.start < view->arena.length)
		return &view->arena;
	if (unlikely(atomic_load_explicit(&memory->snapshot, memory_order_acquire) != view->snapshot)) {
		view->snapshot = swap_snapshot(memory, view->snapshot, true);
		view->last_span = &no_span;
	}

	struct host_span *entry = search(view->snapshot, (uintptr_t)address);

	if (!entry)
		return NULL;
	view->last_span = entry;
	view->last_mapping = &entry->region->mappings[view->domain->slot];
	return view->last_mapping;
}

static int map_region(struct heddle_region *region, struct host_domain *domain, struct error *error)
{
	struct host_mapping mapping = { .start = region->start, .length = region->length };
	int result = domain->ops->map(domain, &mapping, error);

	if (result == 0)
		region->mappings[domain->slot] = mapping;
	return result;
}

static void unmap_region(struct heddle_region *region, struct host_domain *domain)
{
	struct host_mapping *mapping = &region->mappings[domain->slot];

	if (mapping->length > 0)
		domain->ops->unmap(domain, mapping);
	mapping->length = 0;
}

static void free_region(struct heddle_region *region)
{
	for (size_t i = 0; i < HOST_MAX_DOMAINS; i++) {
		if (region->memory->domains[i])
			unmap_region(region, region->memory->domains[i]);
	}
	list_remove_if_linked(&region->link);
	free(region);
}

static int add_region(struct host_memory *memory, struct heddle_region *new, struct error *error)
{
	struct list *position = &memory->regions;

	list_for_each(struct heddle_region, region, &memory->regions, link) {
		if ((uintptr_t)region->start + region->length <= (uintptr_t) new->start)
			continue;
		if ((uintptr_t)region->start < (uintptr_t) new->start + new->length)
			return error_set(error, -EEXIST, "it overlaps the region of %zu bytes at %p",
					 region->length, (void *)region->start);
		position = &region->link;
		break;
	}
	for (size_t i = 0; i < HOST_MAX_DOMAINS; i++) {
		if (memory->domains[i] && map_region(new, memory->domains[i], error) < 0)
			return error->code;
	}
	list_append(position, &new->link);
	return publish(memory) < 0 ? error_set(error, -ENOMEM, "out of memory") : 0;
}

int host_memory_register(struct host_memory *memory, void *address, size_t length,
			 struct heddle_region **region, struct error *error)
{
	if (!address || length == 0 || length > UINTPTR_MAX - (uintptr_t)address)
		return error_set(error, -EINVAL, "cannot register %zu bytes at %p: not a range of memory",
				 length, address);

	struct heddle_region *new = malloc(sizeof(*new));

	if (!new)
		return error_set(error, -ENOMEM, "no memory for a region");
	*new = (struct heddle_region){ .memory = memory, .start = address, .length = length };
	pthread_mutex_lock(&memory->lock);

	int result = add_region(memory, new, error);

	if (result < 0)
		free_region(new);
	else
		*region = new;
	pthread_mutex_unlock(&memory->lock);
	return result < 0 ? error_prefix(error, "cannot register %zu bytes at %p", length, address) : 0;
}

/* It must not fail, so it makes no new snapshot: it empties the entry in the current one. */
void host_memory_deregister(struct heddle_region *region)
{
	struct host_memory *memory = region->memory;

	pthread_mutex_lock(&memory->lock);
	atomic_store(&search(atomic_load(&memory->snapshot), (uintptr_t)region->start)->length, 0);
	free_region(region);
	pthread_mutex_unlock(&memory->lock);
}

void host_memory_destroy(struct host_memory *memory)
{
	list_for_each_safe(struct heddle_region, region, &memory->regions, link)
		free_region(region);
	free(atomic_load(&memory->snapshot));
	pthread_mutex_destroy(&memory->snapshot_lock);
	pthread_mutex_destroy(&memory->lock);
}

static void destroy_domain(struct host_domain *domain)
{
	list_for_each(struct heddle_region, region, &domain->memory->regions, link)
		unmap_region(region, domain);
	domain->memory->domains[domain->slot] = NULL;
	domain->ops->destroy(domain);
}

static struct host_domain *find_or_create_domain(struct host_memory *memory,
						 const struct host_domain_ops *ops, void *key,
						 struct error *error)
{
	unsigned int slot = HOST_MAX_DOMAINS;
	struct host_domain *domain;

	for (unsigned int i = 0; i < HOST_MAX_DOMAINS; i++) {
		domain = memory->domains[i];
		if (!domain)
			slot = i;
		else if (domain->ops == ops && domain->key == key)
			return domain;
	}
	if (slot == HOST_MAX_DOMAINS) {
		error_format(error, -ENOSPC, "a context can use %d RDMA devices: make another",
			     HOST_MAX_DOMAINS);
		return NULL;
	}
	if (ops->create(key, &domain, error) < 0)
		return NULL;
	*domain = (struct host_domain){ .ops = ops, .key = key, .memory = memory, .slot = slot };
	memory->domains[slot] = domain;
	list_for_each(struct heddle_region, region, &memory->regions, link) {
		if (map_region(region, domain, error) < 0) {
			destroy_domain(domain);
			return NULL;
		}
	}
	return domain;
}

int host_domain_get(struct host_memory *memory, const struct host_domain_ops *ops, void *key,
		    struct host_domain **domain, struct error *error)
{
	pthread_mutex_lock(&memory->lock);
	*domain = find_or_create_domain(memory, ops, key, error);
	if (*domain)
		atomic_fetch_add(&(*domain)->references, 1);
	pthread_mutex_unlock(&memory->lock);
	return *domain ? 0 : error->code;
}

void host_domain_put(struct host_domain *domain)
{
	struct host_memory *memory = domain->memory;
	unsigned int references = atomic_load(&domain->references);

	assert(references > 0);
	/* A registration may hold the lock for long, and the service thread must not wait for it. */
	while (references > 1) {
		if (atomic_compare_exchange_weak(&domain->references, &references, references - 1))
			return;
	}
	pthread_mutex_lock(&memory->lock);
	if (atomic_fetch_sub(&domain->references, 1) == 1)
		destroy_domain(domain);
	pthread_mutex_unlock(&memory->lock);
}

int host_memory_view_open(struct host_memory_view *view, struct host_domain *domain, struct error *error)
{
	struct host_mapping arena = { .length = HOST_ARENA_SIZE };

	arena.start = mmap(NULL, arena.length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (arena.start == MAP_FAILED)
		return error_set_errno(error, -errno, "cannot allocate bounce buffers");
	/* After a fork, copy-on-write would leave the device with the child's pages. */
	madvise(arena.start, arena.length, MADV_DONTFORK);
	if (domain->ops->map(domain, &arena, error) < 0) {
		munmap(arena.start, arena.length);
		return error->code;
	}
	atomic_fetch_add(&domain->references, 1);
	*view = (struct host_memory_view){ .domain = domain, .last_span = &no_span, .arena = arena };
	return 0;
}

void host_memory_view_close(struct host_memory_view *view)
{
	if (!view->domain)
		return;
	view->domain->ops->unmap(view->domain, &view->arena);
	munmap(view->arena.start, view->arena.length);
	swap_snapshot(view->domain->memory, view->snapshot, false);
	host_domain_put(view->domain);
	view->domain = NULL;
}

static unsigned __int128 page_mask(size_t length)
{
	return ~(unsigned __int128)0 >> (HOST_ARENA_SIZE - length) / HOST_ARENA_PAGE;
}

void *host_arena_alloc(struct host_memory_view *view, size_t length)
{
	unsigned __int128 mask = page_mask(length);

	for (size_t offset = 0; offset + length <= HOST_ARENA_SIZE; offset += HOST_ARENA_PAGE, mask <<= 1) {
		if (!(view->arena_used & mask)) {
			view->arena_used |= mask;
			return view->arena.start + offset;
		}
	}
	return NULL;
}

void host_arena_free(struct host_memory_view *view, void *buffer, size_t length)
{
	unsigned __int128 mask = page_mask(length)
				 << (size_t)((char *)buffer - view->arena.start) / HOST_ARENA_PAGE;

	debug_assert((view->arena_used & mask) == mask);
	view->arena_used &= ~mask;
}
