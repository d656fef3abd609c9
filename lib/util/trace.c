/* The writing side of the trace. Each ring has one writer, which never waits for a reader. */
#include "util/trace.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "util/clock.h"

#define CALIBRATION_TIME (2 * MILLISECOND)
#define MIN_ENTRIES 8

atomic_uint trace_enabled_groups;

static _Thread_local unsigned int own_ring; /* Its index + 1. */

static struct {
	cpu_set_t cores;
	uint32_t entries;
	struct trace_header *header;
	size_t size;
	_Atomic uint64_t on_since[TRACE_GROUPS];
	char path[sizeof(TRACE_PATH_PREFIX) + 16];
} trace;

/* A third of the cost of clock_gettime(), which matters at several events for each command. */
static uint64_t ticks_now(void)
{
#ifdef __x86_64__
	return __builtin_ia32_rdtsc();
#else
	return clock_now();
#endif
}

static struct trace_ring *ring_at(unsigned int index)
{
	return (struct trace_ring *)((char *)trace.header + trace_ring_offset(trace.entries, index));
}

void trace_record(enum trace_group group, enum trace_event event, const void *object,
		  const struct trace_entry *details)
{
	if (own_ring == 0)
		return;

	struct trace_ring *ring = ring_at(own_ring - 1);
	uint64_t written = atomic_load_explicit(&ring->written, memory_order_relaxed);
	struct trace_entry *entry = &ring->entries[written & (trace.entries - 1)];

	/* A reader trusts an old entry only while the count says that its place is not being taken. */
	atomic_thread_fence(memory_order_release);
	if (details)
		*entry = *details;
	if (event != TRACE_BEGIN)
		entry->on_since = atomic_load_explicit(&trace.on_since[group], memory_order_relaxed);
	entry->ticks = ticks_now();
	entry->object = (uintptr_t)object;
	entry->point = (uint8_t)(group << 4 | event);
	atomic_store_explicit(&ring->written, written + 1, memory_order_release);
}

void trace_record_end(enum trace_group group, const void *object, unsigned int status)
{
	trace_record(group, TRACE_END, object, &(struct trace_entry){ .status = (uint16_t)status });
}

void trace_use_ring(unsigned int index)
{
	own_ring = index + 1;
}

void trace_configure(const cpu_set_t *cores, uint32_t entries)
{
	trace.cores = *cores;
	for (trace.entries = MIN_ENTRIES; trace.entries < entries;)
		trace.entries *= 2;
}

static unsigned int groups_named(const char *name, size_t length)
{
	bool all = length == strlen("all") && strncmp(name, "all", length) == 0;
	unsigned int groups = 0;

	for (unsigned int group = 0; group < TRACE_GROUPS; group++) {
		const char *known = trace_group_name(group);

		if (known && (all || (strlen(known) == length && strncmp(known, name, length) == 0)))
			groups |= 1U << group;
	}
	return groups;
}

int trace_parse_groups(const char *text, unsigned int *groups, struct error *error)
{
	char *end;
	unsigned long long mask = strtoull(text, &end, 16);

	/* SPDK's scripts give masks such as 0xFFFF, which name groups that only SPDK has. */
	*groups = (unsigned int)mask & groups_named("all", strlen("all"));
	if (end > text && *end == '\0')
		return 0;
	*groups = 0;
	do {
		/* SPDK's "group:mask" chooses among its own tracepoints. Here a group is on as a whole. */
		size_t length = strcspn(text, ",:");
		unsigned int named = groups_named(text, length);

		if (!named)
			return error_set(error, -EINVAL,
					 "there is no trace group '%.*s'; use nvmf_tcp, nvmf_rdma, bdev, "
					 "nvme_pcie or all",
					 (int)MIN(length, 64), text);
		*groups |= named;
		text += strcspn(text, ",");
	} while (*text++ == ',');
	return 0;
}

/* The tightest of several tries, since the thread may lose its core between two readings. */
static void read_both_clocks(uint64_t *ticks, uint64_t *time)
{
	uint64_t tightest = NEVER;

	for (int try = 0; try < 8; try++) {
		uint64_t before = clock_now();
		uint64_t between = ticks_now();
		uint64_t span = clock_now() - before;

		if (try == 0 || span < tightest) {
			tightest = span;
			*ticks = between;
			*time = before + span / 2;
		}
	}
}

static void write_header(struct trace_header *header)
{
	uint64_t ticks[2];
	uint64_t times[2];

	read_both_clocks(&ticks[0], &times[0]);
	nanosleep(&(struct timespec){ .tv_nsec = CALIBRATION_TIME }, NULL);
	read_both_clocks(&ticks[1], &times[1]);
	header->first_tick = ticks[0];
	header->nanoseconds_per_tick = (double)(times[1] - times[0]) / (double)(ticks[1] - ticks[0]);
	header->ring_entries = trace.entries;
	for (int core = 0; core < CPU_SETSIZE; core++) {
		if (CPU_ISSET(core, &trace.cores))
			ring_at(header->ring_count++)->core = core;
	}
	memcpy(header->magic, TRACE_MAGIC, sizeof(header->magic));
}

static int create_file(struct error *error)
{
	snprintf(trace.path, sizeof(trace.path), TRACE_PATH_PREFIX "%d", getpid());
	trace.size = trace_ring_offset(trace.entries, (uint32_t)CPU_COUNT(&trace.cores));

	/* One that is there is a dead process's. O_EXCL, because anybody may write in that directory. */
	unlink(trace.path);

	int fd = open(trace.path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return error_set_errno(error, -errno, "cannot create the trace %s", trace.path);

	/* With the pages allotted now, a full /dev/shm is an error here and not a SIGBUS on a reactor. */
	int result = -posix_fallocate(fd, 0, (off_t)trace.size);
	void *memory = MAP_FAILED;

	if (result == 0)
		memory = mmap(NULL, trace.size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
	if (result == 0 && memory == MAP_FAILED)
		result = -errno;
	close(fd);
	if (memory == MAP_FAILED) {
		unlink(trace.path);
		return error_set_errno(error, result,
				       "cannot give the trace %s its %zu bytes (see --num-trace-entries)",
				       trace.path, trace.size);
	}
	trace.header = memory;
	write_header(trace.header);
	return 0;
}

int trace_set_groups(unsigned int groups, struct error *error)
{
	if (groups && !trace.header && create_file(error) < 0)
		return error->code;
	for (unsigned int group = 0; group < TRACE_GROUPS; group++) {
		if (groups & ~trace_enabled_groups & 1U << group)
			trace.on_since[group] = ticks_now();
	}
	trace_enabled_groups = groups;
	return 0;
}

const char *trace_path(void)
{
	return trace.header ? trace.path : NULL;
}

void trace_close(void)
{
	trace_enabled_groups = 0;
	if (!trace.header)
		return;
	munmap(trace.header, trace.size);
	unlink(trace.path);
	trace.header = NULL;
}
