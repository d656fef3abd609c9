/*
 * One RDMA connection that sends whatever it is told to; see test/support/rdma.py.
 * usage: peer MEMORY_FD ADDRESS PORT READ_DEPTH PRIVATE_DATA_IN_HEX
 *
 * It prints "accepted ADDRESS KEY CRQSIZE" for the shared memory, or "rejected STATUS". Then it obeys lines
 * of "send OFFSET LENGTH" and "receive OFFSET LENGTH", and prints "sent", "received OFFSET" and
 * "disconnected".
 */
#include <arpa/inet.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "rdma/manager.h"
#include "util/text.h"

#define MEMORY_SIZE (2 * MIB)
#define QUEUE_SIZE 512

static struct error error;
static struct rdma_event_channel *channel;
static struct rdma_cm_id *id;
static struct rdma_nic nic;
static struct rdma_cq cq;
static struct ibv_qp *qp;
static struct ibv_mr *region;

static void require(bool condition, const char *what)
{
	if (condition)
		return;
	fprintf(stderr, "%s failed: %s (%m)\n", what, error.message);
	_exit(1);
}

static uint64_t number(const char *text)
{
	uint64_t value = 0;

	require(text && text_to_number(text, UINT32_MAX, &value), "reading a number");
	return value;
}

static struct rdma_cm_event *next_event(void)
{
	struct rdma_cm_event *event;

	poll(&(struct pollfd){ channel->fd, POLLIN, 0 }, 1, -1);
	require(rdma_get_cm_event(channel, &event) == 0, "rdma_get_cm_event");
	return event;
}

static void expect_event(enum rdma_cm_event_type type)
{
	struct rdma_cm_event *event = next_event();

	require(event->event == type, rdma_event_str(type));
	rdma_ack_cm_event(event);
}

static void prepare(int memory_fd, const char *address, uint16_t port)
{
	struct sockaddr_in target = { .sin_family = AF_INET, .sin_port = htons(port) };
	struct ibv_qp_cap size = { QUEUE_SIZE, QUEUE_SIZE, 1, 1, 0 };
	void *memory = mmap(NULL, MEMORY_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memory_fd, 0);

	require(memory != MAP_FAILED && inet_pton(AF_INET, address, &target.sin_addr) == 1, "an argument");
	channel = rdma_manager_open(&error);
	require(channel && rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0, "rdma_create_id");
	require(rdma_resolve_addr(id, NULL, (struct sockaddr *)&target, 30000) == 0, "rdma_resolve_addr");
	expect_event(RDMA_CM_EVENT_ADDR_RESOLVED);
	require(rdma_resolve_route(id, 30000) == 0, "rdma_resolve_route");
	expect_event(RDMA_CM_EVENT_ROUTE_RESOLVED);
	require(rdma_nic_open(&nic, id->verbs->device, &error) == 0, "opening the device");
	require(rdma_cq_open(&cq, &nic, 2 * QUEUE_SIZE, 0, &error) == 0, "making a completion queue");
	region = rdma_nic_register(&nic, memory, MEMORY_SIZE,
				   IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
				   &error);
	qp = rdma_nic_create_qp(&nic, &cq, NULL, &size, NULL, &error);
	require(region && qp && rdma_manager_prepare_qp(id, qp) == 0, "making a queue pair");
}

static void connect_with(uint8_t read_depth, const char *hex)
{
	uint8_t data[sizeof(struct nvme_rdma_cm_request)];
	struct rdma_conn_param parameters = { .private_data = data,
					      .private_data_len = sizeof(data),
					      .responder_resources = read_depth,
					      .retry_count = RDMA_MOST_RETRIES,
					      .rnr_retry_count = RDMA_MOST_RETRIES,
					      .qp_num = qp->qp_num };

	require(text_to_bytes(hex, data, sizeof(data)) && rdma_connect(id, &parameters) == 0, "rdma_connect");

	struct rdma_cm_event *event = next_event();
	const le16 *answer = event->param.conn.private_data;

	require(answer && from_le16(answer[0]) == 0, rdma_event_str(event->event));
	if (event->event == RDMA_CM_EVENT_REJECTED) {
		printf("rejected %u\n", from_le16(answer[1]));
	} else {
		require(rdma_manager_start_qp(id, qp, NULL) == 0 && rdma_establish(id) == 0, "establishing");
		printf("accepted %" PRIuPTR " %u %u\n", (uintptr_t)region->addr, region->rkey,
		       from_le16(answer[1]));
	}
	rdma_ack_cm_event(event);
}

static void obey(char *line)
{
	bool is_send = strcmp(strsep(&line, " "), "send") == 0;
	uint64_t offset = number(strsep(&line, " "));
	struct ibv_sge piece = { (uintptr_t)region->addr + offset, (uint32_t)number(strsep(&line, "\n")),
				 region->lkey };
	struct ibv_send_wr send = {
		.sg_list = &piece, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED
	};
	struct ibv_recv_wr receive = { .wr_id = offset, .sg_list = &piece, .num_sge = 1 };
	struct ibv_send_wr *refused_send;
	struct ibv_recv_wr *refused_receive;

	require((is_send ? ibv_post_send(qp, &send, &refused_send)
			 : ibv_post_recv(qp, &receive, &refused_receive)) == 0,
		"posting");
}

static void report_completions(void)
{
	struct ibv_wc completion;

	rdma_cq_take_wakeup(&cq);
	require(rdma_cq_arm(&cq), "arming");
	while (ibv_poll_cq(cq.cq, 1, &completion) > 0) {
		if (completion.status == IBV_WC_SUCCESS && completion.opcode == IBV_WC_RECV)
			printf("received %" PRIu64 "\n", completion.wr_id);
		if (completion.status == IBV_WC_SUCCESS && completion.opcode == IBV_WC_SEND)
			puts("sent");
	}
}

int main(int count, char **arguments)
{
	char line[64];

	require(count == 6, "the command line");
	setvbuf(stdin, NULL, _IONBF, 0);
	setvbuf(stdout, NULL, _IOLBF, 0);
	prepare((int)number(arguments[1]), arguments[2], (uint16_t)number(arguments[3]));
	connect_with((uint8_t)number(arguments[4]), arguments[5]);
	report_completions();
	for (;;) {
		struct pollfd ready[] = { { STDIN_FILENO, POLLIN, 0 },
					  { channel->fd, POLLIN, 0 },
					  { cq.channel->fd, POLLIN, 0 } };

		poll(ready, ARRAY_SIZE(ready), -1);
		if (ready[1].revents || ready[2].revents)
			report_completions();
		if (ready[1].revents) {
			expect_event(RDMA_CM_EVENT_DISCONNECTED);
			puts("disconnected");
		}
		if (ready[0].revents && !fgets(line, sizeof(line), stdin))
			_exit(0);
		if (ready[0].revents)
			obey(line);
	}
}
