/* Setting the target up, and connecting to it. */
#include "loop.h"

#include <stdio.h>
#include <stdlib.h>

#include "nvme/registers.h"
#include "nvmf/namespace.h"
#include "nvmf/port.h"

#define SUBSYSTEM "nqn.2016-06.io.spdk:core"

static struct {
	struct port *port;
	uint16_t cntlid;
	unsigned int queues;
	struct message connect_more;
	void (*start)(struct loop *loop);
} run = { .cntlid = NVME_CNTLID_DYNAMIC };

void need(int result, const struct error *error)
{
	if (result >= 0)
		return;
	fprintf(stderr, "%s\n", error->message);
	exit(1);
}

void fail_with_status(const struct request *request)
{
	fprintf(stderr, "a command ended with: %s\n", nvme_status_name(request->status));
	exit(1);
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
		run.start(loop);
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

void loop_run(struct bdev *(*create_bdev)(void), void (*start)(struct loop *loop))
{
	static const struct transport_ops ops = {
		.bind = bind_nothing,
		.start = send_connect,
		.respond = respond_while_connecting,
	};
	const struct nvme_address address = { NVME_TRTYPE_TCP, NVME_ADRFAM_IPV4, "127.0.0.1", "4420" };
	const struct target_options options = target_default_options();
	const struct transport_options transport_options = transport_default_options();
	struct subsystem_options subsystem_options = subsystem_default_options();
	struct subsystem *subsystem;
	struct error error;
	uint32_t nsid;

	run.start = start;
	subsystem_options.allow_any_host = true;
	need(bdev_pools_start(&BDEV_POOL_DEFAULTS, &error), &error);
	need(target_start(&options, &error), &error);
	need(transport_create(address.trtype, &transport_options, &error), &error);
	transport_find(address.trtype)->ops = &ops;
	need(subsystem_create(SUBSYSTEM, &subsystem_options, &subsystem, &error), &error);
	need(subsystem_add_listener(subsystem, &address, NVME_ANA_OPTIMIZED, false, &error), &error);
	need(namespace_add(subsystem, create_bdev(), &(struct namespace_options){ 0 }, &nsid,
			   connect_admin_queue, NULL, &error),
	     &error);
	reactor_run(runtime_control());
	exit(1);
}
