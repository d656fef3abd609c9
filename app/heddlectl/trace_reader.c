/* Copies the rings out of a trace file, and drops what their writers overtook meanwhile. */
#include "trace_reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "util/text.h"

#include "nvme/command.h"

#define MAX_RINGS 4096
#define COPY_ATTEMPTS 10

/* Returns how many entries are good; they end at *end, and lie in `copy` as they do in the ring. */
static uint64_t copy_ring(const struct trace_ring *ring, uint32_t size, struct trace_entry *copy,
			  uint64_t *end)
{
	uint64_t good = 0;

	/* If this process loses its core, a busy writer overtakes all of it. */
	for (int attempt = 0; attempt < COPY_ATTEMPTS; attempt++) {
		*end = atomic_load_explicit(&ring->written, memory_order_acquire);
		memcpy(copy, ring->entries, size * sizeof(*copy));
		atomic_thread_fence(memory_order_acquire);

		/* One more place may be half written, also by a process that died. */
		uint64_t lost = atomic_load_explicit(&ring->written, memory_order_relaxed) - *end + 1;

		good = MIN(*end, size - MIN(lost, size));
		if (good >= MIN(*end, size / 2))
			break;
	}
	return good;
}

static void add_ring(struct trace *trace, const struct trace_header *header, const struct trace_ring *ring,
		     struct trace_entry *copy)
{
	uint64_t end;

	for (uint64_t left = copy_ring(ring, header->ring_entries, copy, &end); left > 0; left--) {
		struct event event = { .entry = copy[(end - left) % header->ring_entries],
				       .core = ring->core };

		event.time = (double)(int64_t)(event.entry.ticks - header->first_tick) *
			     header->nanoseconds_per_tick / 1000;
		event.order = trace->count;
		if (trace_group_name(event_group(&event)) && event_kind(&event) < TRACE_EVENTS)
			trace->events[trace->count++] = event;
	}
}

static int compare_orders(const struct event *a, const struct event *b)
{
	return (a->order > b->order) - (a->order < b->order);
}

static int compare_times(const void *first, const void *second)
{
	const struct event *a = first;
	const struct event *b = second;

	return a->time != b->time ? (a->time > b->time) - (a->time < b->time) : compare_orders(a, b);
}

static int compare_objects(const struct event *a, const struct event *b)
{
	if (a->entry.object != b->entry.object)
		return a->entry.object > b->entry.object ? 1 : -1;
	return a->core != b->core ? (a->core > b->core ? 1 : -1) : (int)event_group(a) - (int)event_group(b);
}

static int compare_histories(const void *first, const void *second)
{
	const struct event *a = *(void *const *)first;
	const struct event *b = *(void *const *)second;

	return compare_objects(a, b) ? compare_objects(a, b) : compare_orders(a, b);
}

/* While its group was off, an object may have ended one command and begun another. */
static bool continues(const struct event *previous, const struct event *event)
{
	return previous && compare_objects(previous, event) == 0 && event_kind(previous) != TRACE_END &&
	       previous->entry.ticks >= event->entry.on_since;
}

static int link_commands(struct trace *trace)
{
	void **by_object = calloc(trace->count + 1, sizeof(void *));
	struct event *previous = NULL;

	if (!by_object)
		return -ENOMEM;
	for (size_t i = 0; i < trace->count; i++)
		by_object[i] = &trace->events[i];
	qsort((void *)by_object, trace->count, sizeof(void *), compare_histories);
	for (size_t i = 0; i < trace->count; i++) {
		struct event *event = by_object[i];

		if (event_kind(event) == TRACE_BEGIN) {
			event->begin = event;
		} else if (continues(previous, event)) {
			event->begin = previous->begin;
			previous->next = event;
		}
		previous = event;
	}
	free((void *)by_object);
	return 0;
}

static int read_mapping(const char *memory, size_t size, struct trace *trace)
{
	struct trace_header header = *(const struct trace_header *)memory;

	if (memcmp(header.magic, TRACE_MAGIC, sizeof(header.magic)) != 0 || header.ring_count > MAX_RINGS ||
	    header.ring_count == 0 || header.ring_entries % 8 != 0 || !IS_POWER_OF_TWO(header.ring_entries) ||
	    !(header.nanoseconds_per_tick > 0 && header.nanoseconds_per_tick < 1e6) ||
	    trace_ring_offset(header.ring_entries, header.ring_count) != size)
		return -EINVAL;

	struct trace_entry *copy = calloc(header.ring_entries, sizeof(*copy));

	trace->events = calloc((size_t)header.ring_count * header.ring_entries, sizeof(*trace->events));
	for (uint32_t i = 0; copy && trace->events && i < header.ring_count; i++)
		add_ring(trace, &header, (const void *)(memory + trace_ring_offset(header.ring_entries, i)),
			 copy);

	bool has_memory = copy && trace->events;

	free(copy);
	if (!has_memory)
		return -ENOMEM;
	qsort(trace->events, trace->count, sizeof(*trace->events), compare_times);
	return link_commands(trace);
}

int trace_read(const char *path, struct trace *trace, struct error *error)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	struct stat status;
	int result = -EINVAL;

	*trace = (struct trace){ 0 };
	if (fd < 0)
		return error_set_errno(error, -errno, "cannot open the trace %s", path);
	if (fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
	    (size_t)status.st_size > sizeof(struct trace_header)) {
		void *memory =
			mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED | MAP_POPULATE, fd, 0);

		result = memory == MAP_FAILED ? -ENOMEM : read_mapping(memory, (size_t)status.st_size, trace);
		if (memory != MAP_FAILED)
			munmap(memory, (size_t)status.st_size);
	}
	close(fd);
	if (result == 0)
		return 0;
	trace_free(trace);
	if (result == -EINVAL)
		return error_set(error, result, "%s is not a whole trace of this version of Heddle", path);
	return error_set_errno(error, result, "cannot read the trace %s", path);
}

void trace_free(struct trace *trace)
{
	free(trace->events);
	*trace = (struct trace){ 0 };
}

const char *stage_name(enum trace_event stage)
{
	static const char *const names[TRACE_EVENTS] = {
		[TRACE_BEGIN] = "received",  [TRACE_BUFFER_WAIT] = "buffer wait",
		[TRACE_FETCH] = "fetching",  [TRACE_HELD] = "held",
		[TRACE_BACKEND] = "backend", [TRACE_CONTROL] = "control",
		[TRACE_SEND] = "sending",    [TRACE_END] = "done",
	};

	return names[stage];
}

const char *event_name(const struct event *event)
{
	return event_kind(event) == TRACE_BEGIN && !event_is_from_host(event) ? "submitted"
									      : stage_name(event_kind(event));
}

const char *command_name(const struct event *begin)
{
	static const char *const of_bdevs[] = {
		"read",	   "write",	"flush",    "write-zeroes", "unmap", "copy", "compare-and-write",
		"compare", "seek-data", "seek-hole"
	};
	static const char *const of_nvm[] = {
		[NVME_NVM_FLUSH] = "flush",
		[NVME_NVM_WRITE] = "write",
		[NVME_NVM_READ] = "read",
		[NVME_NVM_COMPARE] = "compare",
		[NVME_NVM_WRITE_ZEROES] = "write-zeroes",
		[NVME_NVM_DATASET_MANAGEMENT] = "deallocate",
		[NVME_NVM_COPY] = "copy",
	};
	uint8_t opcode = begin->entry.opcode;

	if (event_group(begin) == TRACE_BDEV)
		return opcode < ARRAY_SIZE(of_bdevs) ? of_bdevs[opcode] : "other";
	if (opcode == NVME_OPCODE_FABRICS)
		return "fabrics";
	if (begin->entry.qid == 0)
		return "admin";
	return opcode < ARRAY_SIZE(of_nvm) && of_nvm[opcode] ? of_nvm[opcode] : "other";
}

/* {the start of a UUID: the bdev's name, or null if several share it} */
static json_t *bdev_names;

void trace_set_bdevs(json_t *bdevs)
{
	json_t *bdev;
	size_t i;

	json_decref(bdev_names);
	bdev_names = bdevs ? json_object() : NULL;
	json_array_foreach(bdevs, i, bdev) {
		const char *uuid = json_string_value(json_object_get(bdev, "uuid"));
		size_t length = strcspn(uuid, "-");

		json_object_setn(bdev_names, uuid, length,
				 json_object_getn(bdev_names, uuid, length) ? json_null()
									    : json_object_get(bdev, "name"));
	}
	json_decref(bdevs);
}

static const char *describe_bdev(uint32_t id, char text[BDEV_TEXT_SIZE])
{
	snprintf(text, BDEV_TEXT_SIZE, "%08" PRIx32, id);

	const char *name = json_string_value(json_object_get(bdev_names, text));

	if (name)
		text_escape(text, BDEV_TEXT_SIZE, name);
	return text;
}

const char *command_describe(const struct event *begin, char text[COMMAND_TEXT_SIZE])
{
	const struct trace_entry *entry = &begin->entry;
	const char *name = command_name(begin);
	int used = snprintf(text, COMMAND_TEXT_SIZE, "%s", name);

	if (strcmp(name, "admin") == 0 || strcmp(name, "other") == 0)
		used += snprintf(text + used, COMMAND_TEXT_SIZE - used, " 0x%02x", entry->opcode);
	if (event_is_from_host(begin))
		used += snprintf(text + used, COMMAND_TEXT_SIZE - used, " cntlid %u", entry->cntlid);
	if (event_group(begin) != TRACE_BDEV)
		used += snprintf(text + used, COMMAND_TEXT_SIZE - used, " qid %u cid %u nsid %u", entry->qid,
				 entry->cid, entry->nsid);
	else
		used += snprintf(text + used, COMMAND_TEXT_SIZE - used, " bdev %s",
				 describe_bdev(entry->bdev, (char[BDEV_TEXT_SIZE]){ 0 }));
	snprintf(text + used, COMMAND_TEXT_SIZE - used, " block %" PRIu64 " bytes %u", entry->block,
		 entry->length);
	return text;
}
