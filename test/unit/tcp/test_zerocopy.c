/* The table of pending sends, under notices that a test gives in any order, and across the wrap of their
 * numbers. */
#include "unit.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <unistd.h>

#include "tcp/sender.h"
#include "tcp/zerocopy.h"

#define DATA_SIZE 512
#define PDU_SIZE (sizeof(struct nvme_tcp_data) + DATA_SIZE)
#define MOST_PER_BATCH 16

static struct {
	struct tcp_sender sender;
	struct tcp_zerocopy *zerocopy;
	struct tcp_zerocopy_stats stats;
	uint64_t mark; /* Of the last PDU. */
	int fd, peer;
} rig;

static void keep_mark(struct tcp_sender *sender, struct tcp_output *output)
{
	rig.mark = tcp_zerocopy_retire(rig.zerocopy, output);
}

static int open_rig(void **state)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t length = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	memset(&rig, 0, sizeof(rig));
	rig.fd = socket(AF_INET, SOCK_STREAM, 0);
	if (listener < 0 || rig.fd < 0 || bind(listener, (struct sockaddr *)&address, length) < 0 ||
	    listen(listener, 1) < 0 || getsockname(listener, (struct sockaddr *)&address, &length) < 0 ||
	    connect(rig.fd, (struct sockaddr *)&address, length) < 0)
		return -1;
	rig.peer = accept(listener, NULL, NULL);
	close(listener);
	tcp_sender_init(&rig.sender, keep_mark);
	rig.sender.zerocopy = rig.zerocopy = tcp_zerocopy_create(rig.fd, DATA_SIZE);
	if (!rig.zerocopy)
		return -1;
	rig.zerocopy->stats = &rig.stats;
	return 0;
}

static int close_rig(void **state)
{
	close(rig.fd);
	close(rig.peer);
	free(rig.zerocopy);
	return 0;
}

/* Sends a batch, lets the peer read it, and throws the kernel's own notices away. Returns the last mark. */
static uint64_t send_pdus(size_t count, uint32_t length)
{
	static uint8_t data[DATA_SIZE], received[MOST_PER_BATCH * PDU_SIZE];
	static const struct iovec iov = { data, sizeof(data) };
	static struct tcp_output outputs[MOST_PER_BATCH];
	static struct nvme_tcp_data pdus[MOST_PER_BATCH];
	size_t size = count * (sizeof(pdus[0]) + length);

	for (size_t i = 0; i < count; i++) {
		pdus[i] = (struct nvme_tcp_data){ .header.type = NVME_TCP_C2H_DATA };
		tcp_sender_queue(&rig.sender, &outputs[i], &pdus[i].header, (struct iov_cursor){ &iov, 0 },
				 length);
	}
	assert_int_equal(tcp_sender_flush(&rig.sender, rig.fd), 0);
	assert_int_equal(recv(rig.peer, received, size, MSG_WAITALL), size);
	assert_memory_equal(received, &pdus[0], sizeof(pdus[0]));
	(void)recvmsg(rig.fd, &(struct msghdr){ 0 }, MSG_ERRQUEUE);
	return rig.mark;
}

static void data_is_returned_only_with_every_earlier_send_also_across_the_wrap(void **state)
{
	const uint32_t first = UINT32_MAX - 2;
	uint64_t marks[6];

	rig.zerocopy->oldest = rig.zerocopy->next = first;
	for (size_t i = 0; i < ARRAY_SIZE(marks); i++)
		marks[i] = send_pdus(1, DATA_SIZE);
	tcp_zerocopy_note(rig.zerocopy, first + 2, first + 4, false);
	assert_false(tcp_zerocopy_is_complete(rig.zerocopy, marks[0]));
	tcp_zerocopy_note(rig.zerocopy, first, first, false);
	assert_true(tcp_zerocopy_is_complete(rig.zerocopy, marks[0]));
	assert_false(tcp_zerocopy_is_complete(rig.zerocopy, marks[1]));
	tcp_zerocopy_note(rig.zerocopy, first + 1, first + 1, false);
	assert_true(tcp_zerocopy_is_complete(rig.zerocopy, marks[4]));
	assert_false(tcp_zerocopy_is_complete(rig.zerocopy, marks[5]));
	assert_int_equal(counter_get(&rig.stats.outstanding), 1);
	tcp_zerocopy_note(rig.zerocopy, first + 5, first + 5, false);
	assert_true(tcp_zerocopy_is_idle(rig.zerocopy));
}

static void what_is_small_or_beyond_the_allowance_is_copied(void **state)
{
	assert_int_equal(send_pdus(1, DATA_SIZE - 4), 0);
	assert_int_not_equal(send_pdus(2, DATA_SIZE / 2), 0);
	rig.zerocopy->allowance = 4;
	assert_int_equal(send_pdus(5, DATA_SIZE), 0);
	assert_int_not_equal(send_pdus(3, DATA_SIZE), 0);
	tcp_zerocopy_note(rig.zerocopy, 0, 0, true);
	assert_int_equal(send_pdus(3, DATA_SIZE), 0);
}

static void a_full_table_copies_until_a_send_completes(void **state)
{
	for (int i = 0; i < TCP_ZEROCOPY_MAX_PENDING; i++)
		assert_int_not_equal(send_pdus(1, DATA_SIZE), 0);
	assert_int_equal(send_pdus(1, DATA_SIZE), 0);
	tcp_zerocopy_note(rig.zerocopy, 0, 0, false);
	assert_int_not_equal(send_pdus(1, DATA_SIZE), 0);
}

static void pending_headers_are_not_overwritten(void **state)
{
	const uint32_t fitting = TCP_ZEROCOPY_RING_SIZE / (MOST_PER_BATCH * sizeof(struct nvme_tcp_data));

	for (uint32_t i = 0; i < fitting; i++)
		assert_int_not_equal(send_pdus(MOST_PER_BATCH, DATA_SIZE), 0);
	for (uint32_t i = 0; i < fitting - 1; i++) {
		assert_int_equal(send_pdus(MOST_PER_BATCH, DATA_SIZE), 0);
		tcp_zerocopy_note(rig.zerocopy, i, i, false);
		assert_int_not_equal(send_pdus(MOST_PER_BATCH, DATA_SIZE), 0);
	}
}

static bool lacks_zerocopy(void)
{
	const int on = 1;
	int fd = socket(AF_INET, SOCK_STREAM, 0);
	bool lacks = setsockopt(fd, SOL_SOCKET, SO_ZEROCOPY, &on, sizeof(on)) < 0 && errno == ENOPROTOOPT;

	close(fd);
	return lacks;
}

#define RIGGED(test) cmocka_unit_test_setup_teardown(test, open_rig, close_rig)

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIGGED(data_is_returned_only_with_every_earlier_send_also_across_the_wrap),
		RIGGED(what_is_small_or_beyond_the_allowance_is_copied),
		RIGGED(a_full_table_copies_until_a_send_completes),
		RIGGED(pending_headers_are_not_overwritten),
	};

	if (lacks_zerocopy())
		return skip_all("the system has no SO_ZEROCOPY, as under qemu-user");
	return cmocka_run_group_tests(tests, NULL, NULL);
}
