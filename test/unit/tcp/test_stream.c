/* The PDU stream: exact bytes, cuts at every byte, malformed headers, and random traffic over a socket. */
#include "unit.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tcp/receiver.h"
#include "tcp/sender.h"
#include "util/crc32c.h"

#define MAX_PDUS 200
#define MAX_SEGMENTS 400

struct sample {
	struct tcp_output output;
	union nvme_tcp_pdu pdu;
	uint32_t length;
	uint8_t *data;
	uint8_t *received;
	struct iovec source[MAX_SEGMENTS];
	struct iovec destination[MAX_SEGMENTS];
};

static struct {
	struct tcp_sender sender;
	struct tcp_receiver receiver;
	struct sample samples[MAX_PDUS];
	size_t queued, sent, headers, finished, damaged;
	int fds[2];
} pair;

static void count_sent(struct tcp_sender *sender, struct tcp_output *output)
{
	assert_ptr_equal(output, &pair.samples[pair.sent++].output);
}

static void restart_receiver(void)
{
	tcp_receiver_init(&pair.receiver, TCP_ROLE_CONTROLLER);
	pair.receiver.digests = pair.sender.digests;
	pair.headers = pair.finished = pair.damaged = 0;
	for (size_t i = 0; i < pair.queued; i++)
		memset(pair.samples[i].received, 0, pair.samples[i].length);
}

static void open_pair(uint8_t dgst, uint32_t alignment)
{
	pair.queued = pair.sent = 0;
	tcp_sender_init(&pair.sender, count_sent);
	pair.sender.digests = tcp_digests_from_wire(dgst);
	pair.sender.alignment = alignment;
	restart_receiver();
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, pair.fds), 0);
}

static void close_pair(void)
{
	for (size_t i = 0; i < pair.queued; i++) {
		free(pair.samples[i].data);
		free(pair.samples[i].received);
	}
	close(pair.fds[0]);
	close(pair.fds[1]);
}

/* Cuts a buffer into pieces, some empty, in descending order so that none can be merged. */
static void cut_up(struct iovec *iov, uint8_t *buffer, size_t length, uint64_t *seed)
{
	size_t count = 1 + random_below(seed, random_below(seed, 4) ? 3 : MAX_SEGMENTS);

	for (size_t i = 0; i < count; i++) {
		size_t piece = i + 1 < count ? random_below(seed, 2 * length / (count - i + 1) + 1) : length;

		length -= piece;
		iov[i] = (struct iovec){ buffer + length, piece };
	}
}

static void queue_sample(uint8_t type, uint32_t length, uint64_t *seed)
{
	struct sample *sample = &pair.samples[pair.queued++];

	sample->length = length;
	sample->data = malloc(length + 1);
	sample->received = calloc(1, length + 1);
	for (size_t i = 0; i < length; i++)
		sample->data[i] = (uint8_t)random_next(seed);
	for (size_t i = 0; i < sizeof(sample->pdu); i++)
		((uint8_t *)&sample->pdu)[i] = (uint8_t)random_next(seed);
	sample->pdu.header = (struct nvme_tcp_header){ .type = type };
	cut_up(sample->source, sample->data, length, seed);
	cut_up(sample->destination, sample->received, length, seed);
	tcp_sender_queue(&pair.sender, &sample->output, &sample->pdu.header,
			 (struct iov_cursor){ sample->source, 0 }, length);
}

static void check_data(const struct sample *sample)
{
	uint8_t *sent = malloc(sample->length);
	uint8_t *received = malloc(sample->length);

	iov_gather(&(struct iov_cursor){ sample->source, 0 }, sent, sample->length);
	iov_gather(&(struct iov_cursor){ sample->destination, 0 }, received, sample->length);
	assert_memory_equal(received, sent, sample->length);
	free(sent);
	free(received);
}

/* Returns false if the connection would end. */
static bool parse(struct tcp_input input)
{
	for (enum tcp_event event; (event = tcp_receive(&pair.receiver, &input)) != TCP_NEED_INPUT;) {
		struct sample *sample = &pair.samples[pair.finished];

		if (event == TCP_FAULT ||
		    (event == TCP_HEADER && pair.receiver.pdu->header.type == NVME_TCP_H2C_TERM_REQ))
			return false;
		if (event == TCP_HEADER) {
			assert_int_equal(pair.headers++, pair.finished);
			assert_memory_equal(pair.receiver.pdu, &sample->pdu, sample->pdu.header.hlen);
			assert_int_equal(pair.receiver.data_length, sample->length);
			tcp_receiver_deliver_to(&pair.receiver,
						(struct iov_cursor){ sample->destination, 0 });
		} else if (pair.receiver.data_is_intact) {
			check_data(sample);
		} else {
			pair.damaged++;
		}
		pair.finished += event == TCP_DATA || sample->length == 0;
	}
	assert_int_equal(input.length, 0);
	return true;
}

static size_t capture(uint8_t *stream, size_t size)
{
	assert_int_equal(tcp_sender_flush(&pair.sender, pair.fds[0]), 0);

	ssize_t length = read(pair.fds[1], stream, size);

	assert_in_range(length, 1, size - 1);
	return (size_t)length;
}

static size_t capture_conversation(uint8_t *stream, size_t size)
{
	uint64_t seed = 1;

	queue_sample(NVME_TCP_ICREQ, 0, &seed);
	queue_sample(NVME_TCP_CAPSULE_CMD, 0, &seed);
	queue_sample(NVME_TCP_CAPSULE_CMD, 200, &seed);
	queue_sample(NVME_TCP_H2C_DATA, 1, &seed);
	queue_sample(NVME_TCP_H2C_DATA, 64, &seed);
	queue_sample(NVME_TCP_CAPSULE_CMD, 0, &seed);
	return capture(stream, size);
}

static void a_pdu_has_the_layout_of_the_specification(void **state)
{
	const uint8_t common[] = { NVME_TCP_H2C_DATA, 0x03, 24, 32, 44, 0, 0, 0 };
	uint8_t stream[256];
	uint64_t seed = 1;

	open_pair(3, 32);
	queue_sample(NVME_TCP_H2C_DATA, 8, &seed);
	assert_int_equal(capture(stream, sizeof(stream)), 44);
	assert_memory_equal(stream, common, sizeof(common));
	assert_int_equal(from_le32(*(le32 *)(stream + 24)), crc32c(0, stream, 24));
	assert_memory_equal(stream + 28, "\0\0\0", 4);
	assert_int_equal(from_le32(*(le32 *)(stream + 40)), crc32c(0, stream + 32, 8));
	close_pair();
}

static void a_stream_cut_at_any_byte_gives_the_same_pdus(void **state)
{
	uint8_t stream[2048];

	for (unsigned int variant = 0; variant < 8; variant++) {
		open_pair(variant & 3, variant & 4 ? 68 : 4);

		size_t length = capture_conversation(stream, sizeof(stream));

		for (size_t cut = 0; cut <= length; cut++) {
			restart_receiver();
			assert_true(parse((struct tcp_input){ stream, cut }));
			assert_true(parse((struct tcp_input){ stream + cut, length - cut }));
			assert_int_equal(pair.finished - pair.damaged, pair.queued);
		}
		restart_receiver();
		for (size_t i = 0; i < length; i++)
			assert_true(parse((struct tcp_input){ stream + i, 1 }));
		assert_int_equal(pair.finished - pair.damaged, pair.queued);
		assert_int_equal(pair.receiver.state, TCP_IN_HEADER);
		assert_int_equal(pair.receiver.collected_length, 0);
		close_pair();
	}
}

static void with_digests_every_flipped_bit_is_noticed(void **state)
{
	uint8_t stream[2048];

	open_pair(3, 4);

	size_t length = capture_conversation(stream, sizeof(stream));

	for (size_t bit = 8 * sizeof(struct nvme_tcp_icreq); bit < 8 * length; bit++) {
		stream[bit / 8] ^= 1 << bit % 8;
		restart_receiver();
		assert_true(!parse((struct tcp_input){ stream, length }) || pair.damaged == 1);
		stream[bit / 8] ^= 1 << bit % 8;
	}
	close_pair();
}

static void a_malformed_header_names_its_field(void **state)
{
	static const struct {
		uint8_t header[8];
		uint32_t offset;
	} cases[] = {
		{ { 0x08, 0, 24, 0, 24 }, 0 },
		{ { 0xff, 0, 24, 0, 24 }, 0 },
		{ { NVME_TCP_R2T, 0, 24, 0, 24 }, 0 },
		{ { NVME_TCP_CAPSULE_CMD, NVME_TCP_FLAG_HDGST, 72, 0, 76 }, 1 },
		{ { NVME_TCP_CAPSULE_CMD, NVME_TCP_FLAG_DDGST, 72, 72, 100 }, 1 },
		{ { NVME_TCP_CAPSULE_CMD, 0, 24, 0, 24 }, 2 },
		{ { NVME_TCP_CAPSULE_CMD, 0, 72, 68, 100 }, 3 },
		{ { NVME_TCP_CAPSULE_CMD, 0, 72, 74, 100 }, 3 },
		{ { NVME_TCP_CAPSULE_CMD, 0, 72, 104, 100 }, 3 },
		{ { NVME_TCP_CAPSULE_CMD, 0, 72, 0, 71 }, 4 },
		{ { NVME_TCP_ICREQ, 0, 128, 0, 132 }, 4 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		uint8_t stream[256] = { 0 };
		struct tcp_input input = { stream, sizeof(stream) };
		struct tcp_receiver receiver;

		memcpy(stream, cases[i].header, sizeof(cases[i].header));
		tcp_receiver_init(&receiver, TCP_ROLE_CONTROLLER);
		assert_int_equal(tcp_receive(&receiver, &input), TCP_FAULT);
		assert_int_equal(receiver.fault.status, NVME_TCP_FES_INVALID_HEADER_FIELD);
		assert_int_equal(receiver.fault.information, cases[i].offset);
	}
}

static void random_traffic_through_a_small_socket_arrives_whole(void **state)
{
	static uint8_t scratch[TCP_SCRATCH_SIZE];

	for (uint64_t round = 0; round < 24; round++) {
		uint64_t seed = round;
		int room = 1 << (11 + random_below(&seed, 8));
		struct tcp_input input;

		open_pair(round & 3, 4 * (1 + (uint32_t)random_below(&seed, 32)));
		setsockopt(pair.fds[0], SOL_SOCKET, SO_SNDBUF, &room, sizeof(room));
		while (pair.queued < MAX_PDUS) {
			uint64_t limit = UINT64_C(1) << random_below(&seed, round % 3 ? 18 : 2);

			queue_sample(NVME_TCP_CAPSULE_CMD, (uint32_t)random_below(&seed, limit), &seed);
		}
		while (pair.finished < pair.queued) {
			int result = tcp_sender_flush(&pair.sender, pair.fds[0]);
			size_t size = 1 + random_below(&seed, UINT64_C(1) << random_below(&seed, 19));

			assert_true(result == 0 || result == -EAGAIN);
			assert_true(tcp_read(&pair.receiver, pair.fds[1], scratch, size, &input) > 0);
			assert_true(parse(input));
		}
		assert_int_equal(pair.sent, pair.queued);
		assert_int_equal(pair.damaged, 0);
		assert_int_equal(tcp_read(&pair.receiver, pair.fds[1], scratch, sizeof(scratch), &input), 0);
		shutdown(pair.fds[0], SHUT_WR);
		assert_int_equal(tcp_read(&pair.receiver, pair.fds[1], scratch, sizeof(scratch), &input),
				 -EPIPE);
		close_pair();
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_pdu_has_the_layout_of_the_specification),
		cmocka_unit_test(a_stream_cut_at_any_byte_gives_the_same_pdus),
		cmocka_unit_test(with_digests_every_flipped_bit_is_noticed),
		cmocka_unit_test(a_malformed_header_names_its_field),
		cmocka_unit_test(random_traffic_through_a_small_socket_arrives_whole),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
