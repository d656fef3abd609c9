/*
 * The healthy host of isolation.py. It writes, flushes and reads with one command in flight, and prints their
 * latencies as JSON. It sleeps while it waits, so that it can share a core with the neighbour.
 */
#include <heddle/heddle.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "util/clock.h"
#include "util/macros.h"

#define MAX_SIZE (128 * KIB)
#define MAX_SAMPLES (1U << 20)
#define TIMEOUT_MS 4000

static struct series {
	const char *name;
	uint16_t op;
	size_t count;
	uint64_t *latencies;
} all[] = {
	{ .name = "write", .op = HEDDLE_OP_WRITE },
	{ .name = "flush", .op = HEDDLE_OP_FLUSH },
	{ .name = "read", .op = HEDDLE_OP_READ },
};

static _Noreturn void fail(const char *message)
{
	fprintf(stderr, "probe: %s\n", message);
	_exit(1);
}

/* Returns false if no answer has come in time. */
static bool measure(struct heddle_queue *queue, struct heddle_io io, struct series *series)
{
	struct heddle_completion completion = { 0 };
	uint64_t start = clock_now();

	io.op = series->op;
	if (io.op == HEDDLE_OP_FLUSH)
		io = (struct heddle_io){ .op = io.op, .ns = io.ns };

	int result = heddle_queue_submit(queue, &io);

	if (result == 0)
		result = heddle_queue_wait(queue, &completion, 1, TIMEOUT_MS);
	if (result < 0 || completion.error)
		fail(strerror(result < 0 ? -result : -completion.error));
	series->latencies[series->count++] = clock_now() - start;
	return result == 1;
}

static int compare(const void *first, const void *second)
{
	return (*(const uint64_t *)first > *(const uint64_t *)second) -
	       (*(const uint64_t *)first < *(const uint64_t *)second);
}

static double percentile_us(const struct series *series, size_t percent)
{
	size_t index = MIN(series->count * percent / 100, series->count - 1);

	return (double)series->latencies[index] / MICROSECOND;
}

static void print_results(void)
{
	for (struct series *series = all; series < all + ARRAY_SIZE(all) && series->count > 0; series++) {
		qsort(series->latencies, series->count, sizeof(uint64_t), compare);
		printf("%s\"%s\": {\"count\": %zu, \"median\": %.1f, \"p99\": %.1f, \"longest\": %.1f}",
		       series == all ? "{" : ", ", series->name, series->count, percentile_us(series, 50),
		       percentile_us(series, 99), percentile_us(series, 100));
	}
	puts("}");
	fflush(stdout);
}

static void run(struct heddle_queue *queue, struct heddle_io io, uint64_t end, uint64_t interval)
{
	do {
		for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
			uint64_t next = clock_now() + interval;

			if (!measure(queue, io, &all[i])) {
				print_results();
				_exit(0); /* An orderly end would wait for that command. */
			}

			uint64_t now = clock_now();

			if (now < next)
				nanosleep(&(struct timespec){ .tv_nsec = (long)(next - now) }, NULL);
		}
	} while (clock_now() < end && all[0].count < MAX_SAMPLES);
	print_results();
}

int main(int argc, char **argv)
{
	static char data[MAX_SIZE];
	static uint64_t latencies[ARRAY_SIZE(all)][MAX_SAMPLES];
	struct heddle_error error = { .message = "usage: probe TRANSPORT BYTES SECONDS INTERVAL_US" };
	struct heddle_context *context;
	struct heddle_controller *controller;
	struct heddle_queue *queue;

	if (argc != 5 || heddle_context_create(NULL, &context, &error) ||
	    heddle_connect(context, argv[1], NULL, &controller, &error) ||
	    heddle_queue_create(controller, NULL, &queue, &error))
		fail(error.message);

	struct heddle_io io = { .ns = heddle_namespace_find(controller, 1),
				.length = MIN(strtoul(argv[2], NULL, 10), MAX_SIZE),
				.buffer = data };

	for (size_t i = 0; i < ARRAY_SIZE(all); i++)
		all[i].latencies = latencies[i];
	memset(data, 'p', sizeof(data));
	puts("connected");
	fflush(stdout);
	run(queue, io, clock_now() + (uint64_t)(strtod(argv[3], NULL) * SECOND),
	    strtoul(argv[4], NULL, 10) * MICROSECOND);
	heddle_queue_destroy(queue);
	heddle_context_destroy(context);
	return 0;
}
