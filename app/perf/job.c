/* The I/O loop. It reads the clock once for each batch of completions, and neither divides nor allocates. */
#include "job.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "stamp.h"
#include "util/clock.h"
#include "util/random.h"

#define DEFAULT_BATCH 32
#define DEFAULT_WRITE_BATCH 128 /* A batch is one send, which costs most where it carries the data. */
#define MAX_BATCH 1024
#define HUGE_PAGE_SIZE (2 * MIB)

/* A unit's state. No two I/Os are in flight on one unit, so each read has exactly one right answer. */
#define UNIT_BUSY 0x80000000U
#define UNIT_UNKNOWN 0x40000000U    /* A write to it failed, and may still land. */
#define UNIT_GENERATION 0x3fffffffU /* 0 until it is written. */
#define MAX_TRACKED_UNITS (UINT64_C(1) << 24)

struct slot {
	struct heddle_io io;
	void *buffer;
	uint64_t unit; /* Counted from the job's first. */
	uint64_t submitted;
	uint64_t queue;
};

static bool tracks_writes(const struct options *options)
{
	return options->verify && options->read_percent < 100;
}

int job_place(struct job *job, struct error *error)
{
	const struct options *options = job->options;
	struct disk *data = job->disk->original;
	uint64_t units = data->info.capacity / options->io_size;

	job->unit_count = units;
	if (tracks_writes(options)) {
		uint64_t index = data->jobs_placed++;
		uint64_t share = units / data->job_count;

		if (share < options->depth)
			return error_set(error, -EINVAL,
					 "%s has room for %" PRIu64 " I/Os, but --verify needs %" PRIu64
					 ", one for each in flight: lower -q or -o",
					 job->disk->name, units, options->depth * data->job_count);
		job->first_unit = index * share;
		job->unit_count = index + 1 == data->job_count ? units - job->first_unit : share;
		job->unit_count = MIN(job->unit_count, MAX_TRACKED_UNITS);
	}
	job->ios_left = options->io_count ? options->io_count : UINT64_MAX;
	if (options->io_count && options->io_count_is_percent)
		job->ios_left = DIV_ROUND_UP(job->unit_count * options->io_count, 100);
	return 0;
}

static int open_queues(struct job *job)
{
	const struct options *options = job->options;
	uint64_t count = options->queues + options->unused_queues;
	struct heddle_queue_options queue_options = {
		.size = sizeof(queue_options),
		.depth = (uint32_t)(options->queues > options->depth
					    ? options->depth
					    : DIV_ROUND_UP(options->depth, options->queues)),
		.commands = options->queue_size ? (uint32_t)options->queue_size - 1 : 0,
	};
	struct heddle_error cause;

	job->queues = calloc(count, sizeof(struct heddle_queue *));
	if (!job->queues)
		return error_set_errno(&job->error, -ENOMEM, "cannot make its queues");
	for (uint64_t i = 0; i < count; i++) {
		if (heddle_queue_create(job->disk->controller, &queue_options, &job->queues[i], &cause))
			return error_from_library(&job->error, &cause);
	}
	return 0;
}

static void init_slot(struct job *job, size_t index, size_t stride, size_t pieces)
{
	const struct options *options = job->options;
	struct slot *slot = &job->slots[index];
	char *buffer = (char *)job->buffers + index * stride;

	slot->buffer = buffer;
	slot->queue = index % options->queues;
	slot->io = (struct heddle_io){ .ns = job->disk->ns, .length = options->io_size, .user = slot };
	if (!pieces) {
		slot->io.buffer = options->trims ? NULL : buffer;
		return;
	}

	struct iovec *vector = job->vectors + index * pieces;

	for (size_t i = 0, done = 0; i < pieces; i++, done += options->io_unit_size)
		vector[i] =
			(struct iovec){ buffer + done, MIN(options->io_unit_size, options->io_size - done) };
	slot->io.iov = vector;
	slot->io.iov_count = (uint32_t)pieces;
}

static int open_slots(struct job *job, struct heddle_context *context)
{
	const struct options *options = job->options;
	size_t stride = ROUND_UP(options->io_size, options->alignment);
	size_t alignment = MAX(options->alignment, stride * options->depth >= MIB ? HUGE_PAGE_SIZE : 4 * KIB);
	size_t size = ROUND_UP(stride * options->depth, alignment);
	size_t pieces = options->io_unit_size ? DIV_ROUND_UP(options->io_size, options->io_unit_size) : 0;
	struct heddle_error cause;

	job->slots = calloc(options->depth, sizeof(*job->slots));
	job->vectors = calloc(options->depth * pieces + 1, sizeof(*job->vectors));
	job->buffers = aligned_alloc(alignment, size);
	if (tracks_writes(options))
		job->unit_states = calloc(job->unit_count, sizeof(*job->unit_states));
	if (!job->slots || !job->vectors || !job->buffers || (tracks_writes(options) && !job->unit_states))
		return error_set(&job->error, -ENOMEM, "no memory for %zu MiB of buffers: lower -q or -o",
				 size / MIB);
	madvise(job->buffers, size, MADV_HUGEPAGE);
	/* Not zeroes, which some devices store faster than other data. */
	for (size_t i = 0; i < size / sizeof(uint64_t); i++)
		((uint64_t *)job->buffers)[i] = random_next(&job->random);
	for (size_t i = 0; i < options->depth; i++)
		init_slot(job, i, stride, pieces);
	if (heddle_region_register(context, job->buffers, size, &job->region, &cause))
		return error_from_library(&job->error, &cause);
	return 0;
}

int job_open(struct job *job, struct heddle_context *context)
{
	job->results.latency_min = UINT64_MAX;
	return open_slots(job, context) ? job->error.code : open_queues(job);
}

static void close_queue(struct job *job, struct heddle_queue *queue)
{
	struct heddle_queue_counters counters = { .size = sizeof(counters) };

	heddle_queue_get_counters(queue, &counters);
	job->counters.ios += counters.ios;
	job->counters.commands += counters.commands;
	job->counters.retries += counters.retries;
	job->counters.bounces += counters.bounces;
	job->counters.posts += counters.posts;
	job->counters.zerocopy_posts += counters.zerocopy_posts;
	heddle_queue_destroy(queue);
}

void job_close(struct job *job)
{
	for (uint64_t i = 0; job->queues && i < job->options->queues + job->options->unused_queues; i++) {
		if (job->queues[i])
			close_queue(job, job->queues[i]);
	}
	heddle_region_deregister(job->region);
	free(job->queues);
	free(job->unit_states);
	free(job->buffers);
	free(job->vectors);
	free(job->slots);
}

static void fail(struct job *job, const struct error *error)
{
	if (!job->error.code)
		job->error = *error;
}

static void name_io(const struct slot *slot, struct error *error)
{
	error_prefix(error, "%s of %" PRIu64 " bytes at offset %" PRIu64,
		     slot->io.op == HEDDLE_OP_READ    ? "read"
		     : slot->io.op == HEDDLE_OP_WRITE ? "write"
						      : "trim",
		     slot->io.length, slot->io.offset);
}

static struct stamp stamp_of(const struct job *job, const struct slot *slot)
{
	uint32_t generation = job->unit_states ? job->unit_states[slot->unit] & UNIT_GENERATION : 0;

	return (struct stamp){ slot->io.offset, job->disk->original->tag, generation };
}

static void prepare_data(struct job *job, struct slot *slot)
{
	uint32_t *state = job->unit_states ? &job->unit_states[slot->unit] : NULL;

	if (state)
		*state |= UNIT_BUSY;
	if (!state || slot->io.op == HEDDLE_OP_READ) {
		/* A read that delivers nothing must not pass on what the buffer still holds. */
		memset(slot->buffer, 0xa5, slot->io.length);
		return;
	}
	*state = (*state & UNIT_GENERATION) == UNIT_GENERATION ? (*state & ~UNIT_GENERATION) + 1 : *state + 1;
	stamp_fill(slot->buffer, slot->io.length, stamp_of(job, slot));
}

static void check_data(struct job *job, const struct slot *slot, bool failed)
{
	enum stamp_history history = STAMP_EARLIER;
	struct error error;

	if (job->unit_states) {
		uint32_t *state = &job->unit_states[slot->unit];

		*state &= ~UNIT_BUSY;
		if (failed && slot->io.op == HEDDLE_OP_WRITE)
			*state |= UNIT_UNKNOWN;
		if (*state & UNIT_UNKNOWN)
			return;
		history = *state ? STAMP_WRITTEN : STAMP_UNTOUCHED;
	}
	if (failed || slot->io.op != HEDDLE_OP_READ)
		return;

	int64_t proved = stamp_check(slot->buffer, slot->io.length, stamp_of(job, slot), history, &error);

	if (proved >= 0) {
		job->verified_bytes += (uint64_t)proved;
		return;
	}
	error_prefix(&error, "verify failed");
	fail(job, &error);
}

static __attribute__((cold, noinline)) void note_refusal(struct job *job, const struct slot *slot, int code)
{
	struct error error;

	if (code == -ENODEV)
		error_format(&error, code, "the namespace was removed");
	else if (code == -ERANGE)
		error_format(&error, code, "the namespace has shrunk");
	else
		error_format_errno(&error, code, "cannot submit it");
	name_io(slot, &error);
	fail(job, &error);
}

static __attribute__((cold, noinline)) void note_io_error(struct job *job,
							  const struct heddle_completion *completion)
{
	uint64_t interval = job->options->error_interval;
	struct error error = { .code = completion->error };

	if (job->phase == JOB_ABANDONED)
		return;
	heddle_completion_describe(job->disk->controller, completion, error.message, sizeof(error.message));
	name_io(completion->user, &error);
	/* Once the controller is lost, every further I/O would fail at once. */
	if (!interval || completion->error == -ENOTCONN)
		fail(job, &error);
	else if (job->io_errors % interval == 0)
		fprintf(stderr, "heddle-perf: %s: %s\n", job->disk->name, error.message);
	job->io_errors++;
}

static inline void submit(struct job *job, struct slot *slot, enum heddle_op op, uint64_t unit, uint64_t now)
{
	const struct options *options = job->options;

	slot->unit = unit;
	slot->submitted = now;
	slot->io.op = op;
	slot->io.offset = (job->first_unit + unit) * options->io_size;
	if (options->verify)
		prepare_data(job, slot);

	int result = heddle_queue_submit(job->queues[slot->queue], &slot->io);

	if (unlikely(result)) {
		note_refusal(job, slot, result);
		return;
	}
	job->outstanding++;
	/* With more queues than I/Os, the I/Os take turns on them. */
	if (unlikely(options->queues > options->depth)) {
		slot->queue += options->depth;
		slot->queue -= slot->queue >= options->queues ? options->queues : 0;
	}
}

static inline uint64_t unit_after(const struct job *job, uint64_t unit)
{
	return unit + 1 == job->unit_count ? 0 : unit + 1;
}

static inline void submit_load(struct job *job, struct slot *slot, uint64_t now)
{
	const struct options *options = job->options;
	uint64_t percent = options->read_percent;
	bool read = percent == 100 || (percent && random_below(&job->random, 100) < percent);
	uint64_t unit = options->random ? random_below(&job->random, job->unit_count) : job->cursor;

	while (job->unit_states && (job->unit_states[unit] & UNIT_BUSY))
		unit = unit_after(job, unit);
	job->cursor = unit_after(job, unit);
	job->ios_left--;
	submit(job, slot,
	       read		? HEDDLE_OP_READ
	       : options->trims ? HEDDLE_OP_DEALLOCATE
				: HEDDLE_OP_WRITE,
	       unit, now);
}

static void submit_read_back(struct job *job, struct slot *slot)
{
	while (job->cursor < job->unit_count && !job->unit_states[job->cursor])
		job->cursor++;
	if (job->cursor < job->unit_count)
		submit(job, slot, HEDDLE_OP_READ, job->cursor++, 0);
}

/* For when nothing is outstanding. */
static void advance_phase(struct job *job, uint64_t now)
{
	if (job->phase <= JOB_DRAINING && job->unit_states && !job->error.code) {
		job->phase = JOB_READING_BACK;
		job->cursor = 0;
		for (uint64_t i = 0; i < job->options->depth; i++)
			submit_read_back(job, &job->slots[i]);
	}
	if (job->measuring)
		job->measured_until = now;
	job->measuring = false;
	if (!job->outstanding)
		job->phase = JOB_DONE;
}

void job_start(struct job *job, uint64_t now)
{
	for (uint64_t i = 0; i < job->options->depth && job->ios_left; i++)
		submit_load(job, &job->slots[i], now);
	if (!job->outstanding)
		job->phase = JOB_DONE;
}

static inline void record(struct job *job, uint64_t latency)
{
	struct results *results = &job->results;

	results->ios++;
	results->latency_sum += latency;
	results->latency_min = MIN(results->latency_min, latency);
	results->latency_max = MAX(results->latency_max, latency);
	if (job->options->latency_detail)
		histogram_add(&results->histogram, latency);
}

static inline void complete(struct job *job, const struct heddle_completion *completion, uint64_t now)
{
	struct slot *slot = completion->user;

	job->outstanding--;
	if (unlikely(completion->error))
		note_io_error(job, completion);
	else if (job->measuring)
		record(job, now - slot->submitted);
	if (job->options->verify)
		check_data(job, slot, completion->error != 0);
	if (likely(job->phase == JOB_LOADING && job->ios_left))
		submit_load(job, slot, now);
	else if (job->phase == JOB_READING_BACK)
		submit_read_back(job, slot);
}

uint64_t job_poll(struct job *job)
{
	const struct options *options = job->options;
	unsigned int usual = options->read_percent < 50 ? DEFAULT_WRITE_BATCH : DEFAULT_BATCH;
	unsigned int batch = options->batch ? (unsigned int)MIN(options->batch, MAX_BATCH) : usual;
	struct heddle_completion completions[MAX_BATCH];
	uint64_t now = 0;

	for (uint64_t queue = 0; queue < options->queues; queue++) {
		int count = heddle_queue_poll(job->queues[queue], completions, batch);

		if (!count)
			continue;
		now = clock_now();
		for (int i = 0; i < count; i++)
			complete(job, &completions[i], now);
		counter_add(&job->progress, (uint64_t)count);
		/* Otherwise the new I/O would wait for the polls of all the other queues. */
		if (options->queues > 1)
			heddle_queue_send(job->queues[queue]);
	}
	if (unlikely(now && !job->outstanding))
		advance_phase(job, now);
	return now;
}

void job_stop(struct job *job, uint64_t now)
{
	if (job->phase != JOB_LOADING)
		return;
	job->phase = JOB_DRAINING;
	if (job->measuring)
		job->measured_until = now;
	job->measuring = false;
}

void job_abandon(struct job *job, uint64_t now)
{
	if (job->phase >= JOB_ABANDONED)
		return;
	job_stop(job, now);
	job->phase = JOB_ABANDONED;
	for (uint64_t i = 0; i < job->options->queues; i++)
		heddle_queue_cancel(job->queues[i], NULL);
}

void job_check_connection(struct job *job)
{
	struct heddle_path_info path = { .size = sizeof(path) };
	struct error error;

	for (unsigned int i = 0; heddle_path_get_info(job->disk->controller, i, NULL, &path) == 0; i++) {
		if (path.state == HEDDLE_PATH_LIVE)
			return;
	}
	error_format(&error, -ENOTCONN, "the connection failed and has not come back: %s",
		     path.last_error.message);
	fail(job, &error);
}
