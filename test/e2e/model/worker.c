/* Random I/O, and the judgement of its results. */
#include "worker.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "block.h"
#include "nvme/status.h"
#include "util/random.h"

#define DEPTH 12
#define MAX_BLOCKS 96 /* Of 4 KiB, these are three commands. */
#define LARGEST_BLOCK 4096
#define MAX_WORKERS 64 /* A shared block has a counter for each. */
#define REST_US 2000

struct disk {
	struct heddle_namespace *ns;
	struct heddle_namespace_info info;
	unsigned int index;
	unsigned int outstanding;
	struct block blocks[REGION_BLOCKS];
	struct block counter;		    /* Our own in the shared block; its versions are its values. */
	uint64_t shared[LARGEST_BLOCK / 8]; /* That block as it was last seen. */
	bool shared_is_fresh;
};

struct slot {
	uint64_t data[MAX_BLOCKS * LARGEST_BLOCK / 8];
	uint64_t expected[MAX_BLOCKS * LARGEST_BLOCK / 8];
	struct iovec halves[2];
	struct heddle_io io;
	struct disk *disk; /* NULL while it is free. */
	uint64_t version;
	uint32_t first, count; /* In the region. */
	bool is_shared, must_mismatch;
};

struct worker {
	struct host *host;
	struct heddle_queue *queue;
	pthread_t thread;
	unsigned int number, outstanding, cancellations;
	uint64_t random, version, retries;
	struct disk disks[DISKS];
	struct slot slots[DEPTH];
};

static uint32_t below(struct worker *worker, uint32_t limit)
{
	return (uint32_t)random_below(&worker->random, limit);
}

static uint64_t block_number(const struct worker *worker, uint32_t in_region)
{
	return 1 + (uint64_t)worker->number * REGION_BLOCKS + in_region;
}

static uint64_t place(const struct worker *worker, const struct slot *slot, uint32_t i)
{
	return block_number(worker, slot->first + i) * DISKS + slot->disk->index;
}

static void *block_in(uint64_t *buffer, const struct slot *slot, uint32_t i)
{
	return buffer + (size_t)i * slot->disk->info.block_size / 8;
}

/* ---- Results ---- */

static enum count classify_status(heddle_status status)
{
	switch (nvme_status_code(status)) {
	case NVME_STATUS_INTERNAL_ERROR:
	case NVME_STATUS_NAMESPACE_NOT_READY:
		return COUNT_backend_error;
	case NVME_STATUS_INVALID_NAMESPACE:
		return COUNT_namespace_missing;
	case NVME_STATUS_ABORT_REQUESTED:
	case NVME_STATUS_ABORTED_SQ_DELETION:
		return COUNT_aborted;
	default:
		return nvme_status_is_path_error(status) ? COUNT_aborted : COUNT_KINDS;
	}
}

/* Only errors that the faults explain may come, and a patient host's I/O is never given up. */
static enum outcome judge_error(struct worker *worker, const struct slot *slot,
				const struct heddle_completion *completion)
{
	struct host *host = worker->host;
	int error = completion->error;
	enum count kind = COUNT_KINDS;
	char text[1024];

	if (error == HEDDLE_OUTCOME_UNKNOWN)
		kind = slot->io.op == HEDDLE_OP_COMPARE_AND_WRITE ? COUNT_outcome_unknown : COUNT_KINDS;
	else if (error == -ENODEV)
		kind = COUNT_namespace_missing;
	else if (error == -ENOTCONN || error == -ETIMEDOUT || error == -ECANCELED)
		kind = host->is_impatient ? COUNT_given_up : COUNT_KINDS;
	else if (completion->status)
		kind = classify_status(completion->status);
	if (kind == COUNT_KINDS) {
		heddle_completion_describe(host->controller, completion, text, sizeof(text));
		violation("no fault explains error %d of operation %u on namespace %u: %s", error,
			  slot->io.op, slot->disk->info.id, text);
	}
	host->counts[kind]++;
	if (completion->status || (kind == COUNT_outcome_unknown && !host->is_impatient))
		return OUTCOME_FAILED;
	return OUTCOME_ABANDONED;
}

static void check_read(struct worker *worker, struct slot *slot)
{
	for (uint32_t i = 0; i < slot->count; i++) {
		struct block *block = &slot->disk->blocks[slot->first + i];
		uint64_t version = block_identify(block_in(slot->data, slot, i), slot->disk->info.block_size,
						  place(worker, slot, i));

		if (!block_observe(block, version))
			violation("wrong data: block %" PRIu64 " of namespace %u holds version %" PRId64
				  " (0: zeros, -1: garbage), not %" PRIu64 " to %" PRIu64
				  "; zeroed by %" PRIu64 ", now at %" PRIu64,
				  block_number(worker, slot->first + i), slot->disk->info.id,
				  (int64_t)version, block->oldest, block->newest, block->zeroed,
				  worker->version);
	}
}

static void check_shared_read(struct worker *worker, struct slot *slot)
{
	struct disk *disk = slot->disk;

	for (unsigned int i = 0; i < MAX_WORKERS; i++) {
		if (slot->data[i] < disk->shared[i])
			violation("wrong data: shared counter %u of namespace %u fell from %" PRIu64
				  " to %" PRIu64,
				  i, disk->info.id, disk->shared[i], slot->data[i]);
	}
	if (!block_observe(&disk->counter, slot->data[worker->number]))
		violation("wrong data: our shared counter of namespace %u is %" PRIu64 ", not %" PRIu64
			  " to %" PRIu64,
			  disk->info.id, slot->data[worker->number], disk->counter.oldest,
			  disk->counter.newest);
	memcpy(disk->shared, slot->data, disk->info.block_size);
}

static bool finish_shared(struct worker *worker, struct slot *slot,
			  const struct heddle_completion *completion)
{
	struct disk *disk = slot->disk;
	bool is_read = slot->io.op == HEDDLE_OP_READ;

	disk->counter.busy = false;
	disk->shared_is_fresh = completion->error == 0;
	if (!is_read && completion->error == -EILSEQ) {
		worker->host->counts[COUNT_shared_race_lost]++;
		return true;
	}

	enum outcome outcome = completion->error ? judge_error(worker, slot, completion) : OUTCOME_DONE;

	if (!is_read)
		block_change(&disk->counter, slot->data[worker->number], false, outcome);
	if (outcome != OUTCOME_DONE)
		return false;
	check_shared_read(worker, slot);
	worker->host->counts[is_read ? COUNT_read : COUNT_shared_increment]++;
	return true;
}

static bool finish_private(struct worker *worker, struct slot *slot,
			   const struct heddle_completion *completion)
{
	static const enum count counts[] = {
		[HEDDLE_OP_READ] = COUNT_read,
		[HEDDLE_OP_WRITE] = COUNT_write,
		[HEDDLE_OP_FLUSH] = COUNT_flush,
		[HEDDLE_OP_WRITE_ZEROES] = COUNT_write_zeroes,
		[HEDDLE_OP_DEALLOCATE] = COUNT_trim,
		[HEDDLE_OP_COMPARE] = COUNT_compare,
		[HEDDLE_OP_COMPARE_AND_WRITE] = COUNT_compare_and_write,
	};
	enum heddle_op op = slot->io.op;
	bool mismatched = completion->error == -EILSEQ;
	enum outcome outcome = OUTCOME_DONE;

	if (completion->error && !mismatched)
		outcome = judge_error(worker, slot, completion);
	else if (mismatched != slot->must_mismatch)
		violation("wrong data: a comparison of %u blocks from %" PRIu64
			  " of namespace %u found them %s",
			  slot->count, block_number(worker, slot->first), slot->disk->info.id,
			  mismatched ? "different" : "equal");
	else
		worker->host->counts[mismatched ? COUNT_mismatch : counts[op]]++;
	if (op == HEDDLE_OP_READ && outcome == OUTCOME_DONE)
		check_read(worker, slot);
	for (uint32_t i = 0; i < slot->count; i++) {
		struct block *block = &slot->disk->blocks[slot->first + i];

		block->busy = false;
		if (slot->version)
			block_change(block, slot->version,
				     op == HEDDLE_OP_WRITE_ZEROES || op == HEDDLE_OP_DEALLOCATE, outcome);
	}
	return outcome == OUTCOME_DONE;
}

/* Returns how many I/Os succeeded. */
static unsigned int reap(struct worker *worker)
{
	struct heddle_queue_counters counters = { .size = sizeof(counters) };
	struct heddle_completion completions[DEPTH];
	int count = heddle_queue_wait(worker->queue, completions, DEPTH, 100);
	unsigned int succeeded = 0;

	for (int i = 0; i < count; i++) {
		struct slot *slot = completions[i].user;

		if (!slot->disk)
			violation("an I/O completed twice");
		succeeded +=
			(slot->is_shared ? finish_shared : finish_private)(worker, slot, &completions[i]);
		slot->disk->outstanding--;
		slot->disk = NULL;
		worker->outstanding--;
	}
	heddle_queue_get_counters(worker->queue, &counters);
	if (counters.outstanding != worker->outstanding)
		violation("the queue has %u I/Os, not %u", counters.outstanding, worker->outstanding);
	worker->host->counts[COUNT_retry] += counters.retries - worker->retries;
	worker->retries = counters.retries;
	return succeeded;
}

/* ---- Commands ---- */

/* Follows the RAM disk to its successor, once the I/O on the old one has ended. */
static bool is_usable(struct worker *worker, struct disk *disk)
{
	struct heddle_namespace *ns = heddle_namespace_find(worker->host->controller, disk->index + 1);

	if (!ns || ns == disk->ns)
		return disk->ns != NULL;
	if (disk->ns && disk->index != RAM_DISK)
		violation("namespace %u came back as another disk", disk->info.id);
	if (disk->outstanding > 0)
		return false;
	worker->host->counts[COUNT_new_ram_disk] += disk->ns != NULL;
	disk->ns = ns;
	disk->info.size = sizeof(disk->info);
	heddle_namespace_get_info(ns, &disk->info);
	worker->version++;
	for (uint32_t i = 0; i < REGION_BLOCKS; i++)
		block_change(&disk->blocks[i], worker->version, true, OUTCOME_DONE);
	return true;
}

static void submit(struct worker *worker, struct slot *slot)
{
	struct disk *disk = slot->disk;

	slot->io.ns = disk->ns;
	slot->io.user = slot;

	int result = heddle_queue_submit(worker->queue, &slot->io);

	if (result == -ENODEV) {
		worker->host->counts[COUNT_namespace_missing]++;
		slot->disk = NULL;
		return;
	}
	if (result < 0)
		violation("operation %u on namespace %u was refused with %d", slot->io.op, disk->info.id,
			  result);
	disk->counter.busy |= slot->is_shared;
	for (uint32_t i = 0; i < slot->count; i++)
		disk->blocks[slot->first + i].busy = true;
	disk->outstanding++;
	worker->outstanding++;
}

static void begin(struct slot *slot, struct disk *disk, enum heddle_op op, uint32_t first, uint32_t count)
{
	slot->io = (struct heddle_io){ .op = op, .length = (uint64_t)count * disk->info.block_size };
	slot->disk = disk;
	slot->first = first;
	slot->count = count;
	slot->version = 0;
	slot->is_shared = slot->must_mismatch = false;
}

/* Reads the shared block, or adds one to our counter in it if nobody has changed it since. */
static void start_shared(struct worker *worker, struct slot *slot, struct disk *disk, bool increment)
{
	begin(slot, disk, increment ? HEDDLE_OP_COMPARE_AND_WRITE : HEDDLE_OP_READ, 0, 0);
	slot->is_shared = true;
	slot->io.length = disk->info.block_size;
	slot->io.buffer = slot->data;
	memcpy(slot->data, disk->shared, slot->io.length);
	slot->data[worker->number]++;
	if (increment)
		slot->io.expected = disk->shared;
	submit(worker, slot);
}

static void fill(struct worker *worker, struct slot *slot, uint64_t version)
{
	for (uint32_t i = 0; i < slot->count; i++)
		block_fill(block_in(slot->data, slot, i), slot->disk->info.block_size, place(worker, slot, i),
			   version);
}

/* What the blocks hold; one time in four, with one bit wrong. */
static void fill_for_comparison(struct worker *worker, struct slot *slot, uint64_t *buffer)
{
	for (uint32_t i = 0; i < slot->count; i++)
		block_fill(block_in(buffer, slot, i), slot->disk->info.block_size, place(worker, slot, i),
			   block_content(&slot->disk->blocks[slot->first + i]));
	slot->must_mismatch = below(worker, 4) == 0;
	if (slot->must_mismatch)
		buffer[below(worker, (uint32_t)slot->io.length / 8)] ^= UINT64_C(1) << below(worker, 64);
}

static void attach_data(struct worker *worker, struct slot *slot)
{
	size_t split = below(worker, (uint32_t)slot->io.length);

	if (below(worker, 4) != 0) {
		slot->io.buffer = slot->data;
		return;
	}
	slot->halves[0] = (struct iovec){ slot->data, split };
	slot->halves[1] = (struct iovec){ (char *)slot->data + split, slot->io.length - split };
	slot->io.iov = slot->halves;
	slot->io.iov_count = 2;
}

static void start_private(struct worker *worker, struct slot *slot)
{
	enum heddle_op op = slot->io.op;

	if (op != HEDDLE_OP_FLUSH)
		slot->io.offset = block_number(worker, slot->first) * slot->disk->info.block_size;
	if (op == HEDDLE_OP_COMPARE_AND_WRITE) {
		fill_for_comparison(worker, slot, slot->expected);
		slot->io.expected = slot->expected;
	}
	if (op != HEDDLE_OP_READ && op != HEDDLE_OP_FLUSH && op != HEDDLE_OP_COMPARE && !slot->must_mismatch)
		slot->version = ++worker->version;
	if (op == HEDDLE_OP_WRITE && below(worker, 64) == 0)
		slot->io.flags = HEDDLE_IO_FUA;
	if (op == HEDDLE_OP_WRITE_ZEROES && below(worker, 2) == 0)
		slot->io.flags = HEDDLE_IO_MAY_DEALLOCATE;
	if (op == HEDDLE_OP_COMPARE)
		fill_for_comparison(worker, slot, slot->data);
	if (op == HEDDLE_OP_READ || op == HEDDLE_OP_WRITE || op == HEDDLE_OP_COMPARE_AND_WRITE)
		fill(worker, slot, slot->version ? slot->version : BLOCK_FORBIDDEN);
	if (op != HEDDLE_OP_FLUSH && op != HEDDLE_OP_WRITE_ZEROES && op != HEDDLE_OP_DEALLOCATE)
		attach_data(worker, slot);
	submit(worker, slot);
}

static enum heddle_op choose_op(struct worker *worker)
{
	static const uint32_t percent[] = {
		[HEDDLE_OP_READ] = 46,
		[HEDDLE_OP_WRITE] = 35,
		[HEDDLE_OP_FLUSH] = 1,
		[HEDDLE_OP_WRITE_ZEROES] = 3,
		[HEDDLE_OP_DEALLOCATE] = 3,
		[HEDDLE_OP_COMPARE] = 4,
		[HEDDLE_OP_COMPARE_AND_WRITE] = 8,
	};
	enum heddle_op op = HEDDLE_OP_READ;

	for (uint32_t left = below(worker, 100); left >= percent[op]; op++)
		left -= percent[op];
	return op;
}

/* May start nothing: an I/O ends before the first block that another has, so that the order is known. */
static void start_random(struct worker *worker, struct slot *slot)
{
	struct disk *disk = &worker->disks[below(worker, DISKS)];
	enum heddle_op op = choose_op(worker);
	bool compares = op == HEDDLE_OP_COMPARE || op == HEDDLE_OP_COMPARE_AND_WRITE;
	uint32_t first = below(worker, REGION_BLOCKS);
	uint32_t most = 1 + below(worker, MAX_BLOCKS >> below(worker, 7));
	uint32_t count = 0;

	if (!is_usable(worker, disk))
		return;
	if (disk->index != RAM_DISK && !disk->counter.busy && below(worker, 8) == 0) {
		start_shared(worker, slot, disk, disk->shared_is_fresh);
		return;
	}
	if (op == HEDDLE_OP_COMPARE_AND_WRITE)
		most = MIN(most, disk->info.max_compare_and_write / disk->info.block_size);
	while (count < most && first + count < REGION_BLOCKS && !disk->blocks[first + count].busy &&
	       (!compares || block_is_known(&disk->blocks[first + count])))
		count++;
	if (count == 0 ||
	    (op == HEDDLE_OP_DEALLOCATE && !(disk->info.flags & HEDDLE_NAMESPACE_DEALLOCATED_READS_ZERO)))
		return;
	begin(slot, disk, op, first, op == HEDDLE_OP_FLUSH ? 0 : count);
	start_private(worker, slot);
}

/* ---- The thread ---- */

static bool drain(struct worker *worker)
{
	unsigned int succeeded = 0;

	while (worker->outstanding > 0)
		succeeded += reap(worker);
	return succeeded > 0;
}

/* Repeats one I/O until it succeeds. A `count` of 0 means the shared block. */
static void insist(struct worker *worker, struct disk *disk, enum heddle_op op, uint32_t first,
		   uint32_t count)
{
	for (struct slot *slot = worker->slots;; usleep(REST_US)) {
		if (!is_usable(worker, disk))
			continue;
		if (count == 0) {
			start_shared(worker, slot, disk, false);
		} else {
			begin(slot, disk, op, first, count);
			start_private(worker, slot);
		}
		if (drain(worker))
			return;
	}
}

static void audit(struct worker *worker)
{
	drain(worker);
	for (struct disk *disk = worker->disks; disk < worker->disks + DISKS; disk++) {
		for (uint32_t first = 0; first < REGION_BLOCKS; first += MAX_BLOCKS)
			insist(worker, disk, HEDDLE_OP_READ, first, MIN(MAX_BLOCKS, REGION_BLOCKS - first));
		if (disk->index != RAM_DISK)
			insist(worker, disk, HEDDLE_OP_READ, 0, 0);
		insist(worker, disk, HEDDLE_OP_WRITE, below(worker, REGION_BLOCKS), 1);
	}
	worker->host->resting++;
	/* Polling gives failed connections back, and takes their successors. */
	while (worker->host->auditing && !worker->host->stopping) {
		reap(worker);
		usleep(5 * REST_US);
	}
	worker->host->resting--;
}

static void *run(void *argument)
{
	struct worker *worker = argument;
	struct host *host = worker->host;

	while (!host->stopping) {
		for (struct slot *slot = worker->slots; slot < worker->slots + DEPTH; slot++) {
			if (!slot->disk)
				start_random(worker, slot);
		}
		heddle_queue_send(worker->queue);
		if (worker->cancellations != host->cancellations) {
			worker->cancellations++;
			heddle_queue_cancel(worker->queue, NULL);
		}
		if (worker->outstanding == 0 || below(worker, 4) == 0)
			usleep(below(worker, host->pause_us));
		reap(worker);
		if (host->auditing)
			audit(worker);
	}
	heddle_queue_destroy(worker->queue);
	return NULL;
}

struct worker *worker_start(struct host *host, unsigned int number)
{
	struct heddle_queue_options options = { .size = sizeof(options),
						.flags = HEDDLE_QUEUE_NO_WAIT,
						.depth = DEPTH };
	struct worker *worker = malloc(sizeof(*worker));
	struct heddle_error error;

	if (!worker || number >= MAX_WORKERS)
		abort();
	/* All of it is resident from the start, so that growth means a leak. */
	explicit_bzero(worker, sizeof(*worker));
	worker->host = host;
	worker->number = number;
	worker->random = host->seed * MAX_WORKERS + number;
	for (unsigned int i = 0; i < DISKS; i++)
		worker->disks[i].index = i;
	/* Odd workers have fewer commands than I/Os, so that some wait in the library. */
	options.commands = number % 2 ? DEPTH / 2 : 0;
	if (heddle_queue_create(host->controller, &options, &worker->queue, &error) < 0)
		violation("%s", error.message);
	if (pthread_create(&worker->thread, NULL, run, worker) != 0)
		abort();
	return worker;
}

void worker_join(struct worker *worker)
{
	pthread_join(worker->thread, NULL);
	free(worker);
}
