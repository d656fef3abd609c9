/*
 * The target's core with no network: each reactor makes its own 4 KiB random reads of one null device, at
 * depth 128, through a transport that lives in this process. It prints the reads per second of all together.
 *
 * usage: core CORES READS      such as "core [0,1] 20000000"; READS is for each reactor
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "loop.h"
#include "module/null.h"
#include "util/cpuset.h"
#include "util/text.h"

#define BLOCK_BITS 18

static struct {
	uint64_t reads;
	atomic_uint connected;
	atomic_uint finished;
	_Atomic uint64_t started;
} run;

static void report(void)
{
	double seconds = (double)(clock_now() - run.started) / SECOND;

	printf("%.0f\n", (double)run.reads * runtime_reactor_count() / seconds);
	fflush(stdout);
	_Exit(0);
}

/* Like a real transport, it gives buffers back after the responses have left, and then takes a batch. */
static bool poll_reads(struct reactor_poller *source)
{
	struct loop *loop = container_of(source, struct loop, source);
	struct request **end = loop->answered_end;
	uint64_t count = (uint64_t)(end - loop->answered);

	if (run.connected < runtime_reactor_count())
		return false;
	for (struct request **next = loop->answered; next < end; next++) {
		check_status(*next);
		request_release(*next);
	}
	loop->answered_end = loop->answered;
	if (count >= loop->reads_left) {
		reactor_remove_poller(loop->queue.reactor, source);
		if (++run.finished == runtime_reactor_count())
			report();
		return true;
	}
	loop->reads_left -= count;
	for (struct request **next = loop->answered; next < end; next++) {
		struct request *request = *next;

		loop->random = loop->random * UINT64_C(6364136223846793005) + 1;
		request->command.rw.slba = to_le64(loop->random >> (64 - BLOCK_BITS));
		request_receive(request, NVME_STATUS_SUCCESS);
	}
	return count > 0;
}

static bool stay_awake(struct reactor_poller *source)
{
	return false;
}

static void respond_to_read(struct request *request)
{
	struct loop *loop = container_of(request->queue, struct loop, queue);

	request_fill_completion(request, &loop->completion);
	*loop->answered_end++ = request;
}

static void start_reads(struct loop *loop)
{
	static const struct transport_ops ops = { .respond = respond_to_read };

	loop->queue.ops = &ops;
	loop->reads_left = run.reads;
	loop->source = (struct reactor_poller){ .poll = poll_reads, .arm = stay_awake };
	reactor_add_poller(loop->queue.reactor, &loop->source);
	for (uint16_t i = 0; i < DEPTH; i++) {
		struct request *request = &loop->requests[i];

		request->length = BLOCK_SIZE;
		request->command = (struct nvme_command){
			.opcode = NVME_NVM_READ, .flags = NVME_PSDT_SGL, .cid = to_le16(i), .nsid = to_le32(1)
		};
		request_receive(request, NVME_STATUS_SUCCESS);
	}
	/* All go on together. Connecting is no part of the work. */
	if (++run.connected == runtime_reactor_count())
		run.started = clock_now();
}

static struct bdev *create_null(void)
{
	const struct bdev_null_options null = { .name = "null",
						.block_size = BLOCK_SIZE,
						.block_count = 1 << BLOCK_BITS };
	struct bdev *bdev;
	struct error error;

	need(bdev_null_create(&null, &bdev, &error), &error);
	return bdev;
}

int main(int argc, char **argv)
{
	struct runtime_options options = { .idle_spin = REACTOR_ADAPTIVE_SPIN };
	struct error error;

	if (argc != 3 || !text_to_number(argv[2], UINT64_MAX, &run.reads)) {
		fputs("usage: core CORES READS\n", stderr);
		return 2;
	}
	need(cpuset_parse(&options.cores, argv[1], &error), &error);
	need(runtime_start(&options, &error), &error);
	loop_run(create_null, start_reads);
}
