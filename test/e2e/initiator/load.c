/* Verified I/O in the background. */
#include "load.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "util/clock.h"
#include "util/macros.h"
#include "util/random.h"

#define LARGEST_BLOCK 4096

struct slot {
	struct heddle_io io;
	uint64_t seed;
	uint64_t submitted_at;
};

struct load {
	struct load_settings settings;
	struct heddle_queue *queue;
	pthread_t thread;
	atomic_bool stopping, ended;
	_Atomic uint64_t rounds, increments, longest_wait;
	char failure[1024]; /* Readable once it has ended. */
	unsigned int outstanding;
	uint64_t *data;
	uint64_t expected[LARGEST_BLOCK / 8], wanted[LARGEST_BLOCK / 8];
	struct slot counter;
	struct slot slots[];
};

static void submit(struct load *load, struct slot *slot, enum heddle_op op)
{
	if (load->stopping)
		return;
	slot->io.op = op;
	slot->io.user = slot;
	slot->submitted_at = clock_now();

	int result = heddle_queue_submit(load->queue, &slot->io);

	if (result < 0) {
		snprintf(load->failure, sizeof(load->failure), "submit gave %d", result);
		load->stopping = true;
	} else {
		load->outstanding++;
	}
}

static void write_slot(struct load *load, struct slot *slot)
{
	uint64_t *words = slot->io.buffer;
	uint64_t state = slot->seed = clock_now() + slot->io.offset;

	for (size_t i = 0; i < slot->io.length / 8; i++)
		words[i] = random_next(&state);
	submit(load, slot, HEDDLE_OP_WRITE);
}

static void continue_slot(struct load *load, struct slot *slot)
{
	const uint64_t *words = slot->io.buffer;

	if (slot->io.op == HEDDLE_OP_WRITE) {
		memset(slot->io.buffer, 0, slot->io.length);
		submit(load, slot, HEDDLE_OP_READ);
		return;
	}
	for (size_t i = 0; i < slot->io.length / 8; i++) {
		if (words[i] != random_next(&slot->seed)) {
			snprintf(load->failure, sizeof(load->failure), "wrong data at byte %zu",
				 (size_t)slot->io.offset + 8 * i);
			load->stopping = true;
			return;
		}
	}
	load->rounds++;
	write_slot(load, slot);
}

static void continue_counter(struct load *load, int error)
{
	struct slot *slot = &load->counter;

	if (error) {
		slot->io.expected = NULL;
		submit(load, slot, HEDDLE_OP_READ);
		return;
	}
	if (slot->io.op == HEDDLE_OP_COMPARE_AND_WRITE && ++load->increments == load->settings.increments)
		load->stopping = true;
	memcpy(load->expected, load->wanted, sizeof(load->expected));
	load->wanted[0]++;
	slot->io.expected = load->expected;
	submit(load, slot, HEDDLE_OP_COMPARE_AND_WRITE);
}

static void take(struct load *load, const struct heddle_completion *completion)
{
	struct slot *slot = completion->user;
	uint64_t waited = clock_now() - slot->submitted_at;

	load->outstanding--;
	if (waited > load->longest_wait)
		load->longest_wait = waited;
	if (slot == &load->counter && (completion->error == 0 || completion->error == -EILSEQ)) {
		continue_counter(load, completion->error);
	} else if (completion->error == 0) {
		continue_slot(load, slot);
	} else {
		heddle_completion_describe(load->settings.controller, completion, load->failure,
					   sizeof(load->failure));
		load->stopping = true;
	}
}

static void *run(void *argument)
{
	struct load *load = argument;
	struct heddle_completion completions[16];

	for (uint32_t i = 0; i < load->settings.depth; i++)
		write_slot(load, &load->slots[i]);
	if (load->settings.increments)
		submit(load, &load->counter, HEDDLE_OP_READ);
	while (load->outstanding > 0) {
		int count =
			heddle_queue_wait(load->queue, completions, ARRAY_SIZE(completions), HEDDLE_FOREVER);

		for (int i = 0; i < count; i++)
			take(load, &completions[i]);
	}
	load->ended = true;
	return NULL;
}

struct load *load_start(const struct load_settings *settings, struct heddle_error *error)
{
	struct heddle_queue_options options = { .size = sizeof(options), .depth = settings->depth + 1 };
	struct heddle_namespace_info info = { .size = sizeof(info) };
	struct load *load = calloc(1, sizeof(*load) + settings->depth * sizeof(load->slots[0]));

	if (!load || !(load->data = calloc(settings->depth + 1, settings->size)))
		abort();
	load->settings = *settings;
	heddle_namespace_get_info(settings->ns, &info);
	load->counter.io =
		(struct heddle_io){ .ns = settings->ns, .length = info.block_size, .buffer = load->wanted };
	for (uint64_t i = 0; i < settings->depth; i++)
		load->slots[i].io = (struct heddle_io){
			.ns = settings->ns,
			.offset = settings->offset + i * settings->size,
			.length = settings->size,
			.buffer = load->data + i * settings->size / 8,
		};
	if (heddle_queue_create(settings->controller, &options, &load->queue, error) < 0) {
		free(load->data);
		free(load);
		return NULL;
	}
	if (pthread_create(&load->thread, NULL, run, load) != 0)
		abort();
	return load;
}

json_t *load_report(struct load *load)
{
	bool ended = load->ended;

	return json_pack("{sb sI sI sf ss}", "ended", ended, "rounds", (json_int_t)load->rounds, "increments",
			 (json_int_t)load->increments, "longest_wait", (double)load->longest_wait / SECOND,
			 "failure", ended ? load->failure : "");
}

json_t *load_stop(struct load *load)
{
	struct heddle_queue_counters counters = { .size = sizeof(counters) };

	load->stopping = true;
	pthread_join(load->thread, NULL);
	heddle_queue_get_counters(load->queue, &counters);

	json_t *report = load_report(load);

	json_object_set_new(report, "retries", json_integer((json_int_t)counters.retries));
	heddle_queue_destroy(load->queue);
	free(load->data);
	free(load);
	return report;
}
