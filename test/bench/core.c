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

#include "module/null.h"
#include "nvme/registers.h"
#include "nvmf/namespace.h"
#include "nvmf/port.h"
#include "nvmf/request.h"
#include "util/cpuset.h"
#include "util/text.h"

#define DEPTH 128
#define BLOCK_SIZE 4096
#define BLOCK_BITS 18
#define SUBSYSTEM "nqn.2016-06.io.spdk:core"

/* A queue pair, and the host at its other end. */
struct loop {
	struct queue queue;
	struct reactor_poller source;
	struct nvme_connect_data connect_data;
	struct request *answered[DEPTH];
	struct request **answered_end;
	struct nvme_completion completion;
	uint64_t reads_left;
	uint64_t random;
	bool has_enabled;
	struct request requests[DEPTH];
};

static struct {
	struct port *port;
	uint64_t reads;
	uint16_t cntlid;
	unsigned int queues;
	atomic_uint connected;
	atomic_uint finished;
	_Atomic uint64_t started;
	struct message connect_more;
} run = { .cntlid = NVME_CNTLID_DYNAMIC };

static void need(int result, const struct error *error)
{
	if (result >= 0)
		return;
	fprintf(stderr, "core: %s\n", error->message);
	exit(1);
}

static void check_status(const struct request *request)
{
	if (likely(!request->status))
		return;
	fprintf(stderr, "core: a command failed: %s\n", nvme_status_name(request->status));
	exit(1);
}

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

static void send_fabrics(struct loop *loop, uint8_t fctype, void *data, uint32_t length)
{
	struct request *request = &loop->requests[0];

	request->command.opcode = NVME_OPCODE_FABRICS;
	request->command.fctype = fctype;
	request->length = length;
	request->iov[0] = (struct iovec){ data, length };
	request->iov_count = length > 0;
	request_receive(request, NVME_STATUS_SUCCESS);
}

static void send_connect(struct queue *queue)
{
	struct loop *loop = container_of(queue, struct loop, queue);

	send_fabrics(loop, NVME_FABRICS_CONNECT, &loop->connect_data, sizeof(loop->connect_data));
}

static void add_queue(void)
{
	struct loop *loop = aligned_alloc(CACHE_LINE, ROUND_UP(sizeof(*loop), CACHE_LINE));
	union socket_address address = { .ipv4.sin_family = AF_INET };

	if (!loop)
		abort();
	*loop = (struct loop){
		.connect_data = { .cntlid = to_le16(run.cntlid),
				  .subnqn = SUBSYSTEM,
				  .hostnqn = "nqn.2016-06.io.spdk:host" },
		.answered_end = loop->answered,
		.reads_left = run.reads,
		.random = run.queues,
	};
	for (int i = 0; i < DEPTH; i++)
		loop->requests[i].queue = &loop->queue;
	loop->requests[0].command.connect.qid = to_le16((uint16_t)run.queues++);
	loop->requests[0].command.connect.sqsize = to_le16(DEPTH - 1);
	queue_accept(&loop->queue, run.port, &address, &address, groups_choose(-1));
}

static void add_io_queues(struct message *message)
{
	for (unsigned int i = 0; i < runtime_reactor_count(); i++)
		add_queue();
}

static void respond_while_connecting(struct request *request)
{
	struct loop *loop = container_of(request->queue, struct loop, queue);

	check_status(request);
	request_release(request);
	if (loop->queue.qid != 0) {
		start_reads(loop);
	} else if (loop->has_enabled) {
		run.cntlid = loop->queue.cntlid;
		reactor_send(runtime_control(), &run.connect_more, add_io_queues);
	} else {
		loop->has_enabled = true;
		request->command = (struct nvme_command){ 0 };
		request->command.property.ofst = to_le32(NVME_REGISTER_CC);
		request->command.property.value = to_le64(NVME_CC_EN);
		send_fabrics(loop, NVME_FABRICS_PROPERTY_SET, NULL, 0);
	}
}

static int bind_nothing(struct port *port, union socket_address *address, struct error *error)
{
	run.port = port;
	return 0;
}

static void connect_admin_queue(void *context, const struct error *error)
{
	need(error ? error->code : 0, error);
	add_queue();
}

static void configure(void)
{
	static const struct transport_ops ops = {
		.bind = bind_nothing,
		.start = send_connect,
		.respond = respond_while_connecting,
	};
	const struct nvme_address address = { NVME_TRTYPE_TCP, NVME_ADRFAM_IPV4, "127.0.0.1", "4420" };
	const struct bdev_null_options null = { .name = "null",
						.block_size = BLOCK_SIZE,
						.block_count = 1 << BLOCK_BITS };
	const struct target_options options = target_default_options();
	const struct transport_options transport_options = transport_default_options();
	struct subsystem_options subsystem_options = subsystem_default_options();
	struct subsystem *subsystem;
	struct bdev *bdev;
	struct error error;
	uint32_t nsid;

	subsystem_options.allow_any_host = true;
	need(bdev_pools_start(&BDEV_POOL_DEFAULTS, &error), &error);
	need(target_start(&options, &error), &error);
	need(transport_create(address.trtype, &transport_options, &error), &error);
	transport_find(address.trtype)->ops = &ops;
	need(bdev_null_create(&null, &bdev, &error), &error);
	need(subsystem_create(SUBSYSTEM, &subsystem_options, &subsystem, &error), &error);
	need(subsystem_add_listener(subsystem, &address, NVME_ANA_OPTIMIZED, false, &error), &error);
	need(namespace_add(subsystem, bdev, &(struct namespace_options){ 0 }, &nsid, connect_admin_queue,
			   NULL, &error),
	     &error);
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
	configure();
	reactor_run(runtime_control());
	return 1;
}
