/* Our TLS records, against those of OpenSSL's own server. */
#include "unit.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include <openssl/ssl.h>

#include "tcp/receiver.h"
#include "tcp/tls.h"
#include "tcp/tls_record.h"
#include "util/random.h"

#define DATA_SIZE (40 * KIB)

static struct {
	struct psk psk;
	struct tls_context *context;
	struct tls *ours;
	int ends[2]; /* Ours, and the server's. */
	SSL *server;
	BIO *sent; /* By the server. The test passes it on. */
	unsigned int key_updates;
} pair;

static uint8_t data[DATA_SIZE], got[DATA_SIZE], scratch[TCP_SCRATCH_SIZE];

static int find_key(SSL *ssl, const uint8_t *identity, size_t length, SSL_SESSION **session)
{
	const uint8_t suite[] = { 0x13, pair.psk.hash == NVME_AUTH_SHA256 ? 0x01 : 0x02 };

	*session = SSL_SESSION_new();
	return SSL_SESSION_set1_master_key(*session, pair.psk.bytes, auth_hash_size(pair.psk.hash)) &&
	       SSL_SESSION_set_cipher(*session, SSL_CIPHER_find(ssl, suite)) &&
	       SSL_SESSION_set_protocol_version(*session, TLS1_3_VERSION);
}

static void count_key_update(int is_sent, int version, int type, const void *message, size_t size, SSL *ssl,
			     void *unused)
{
	pair.key_updates +=
		!is_sent && type == SSL3_RT_HANDSHAKE && *(const uint8_t *)message == SSL3_MT_KEY_UPDATE;
}

static size_t take_sent(uint8_t *bytes, size_t limit)
{
	size_t length = 0;

	BIO_read_ex(pair.sent, bytes, limit, &length);
	return length;
}

static void pass_on(size_t limit)
{
	uint8_t bytes[DATA_SIZE];
	size_t length = take_sent(bytes, MIN(limit, sizeof(bytes)));

	assert_int_equal(write(pair.ends[1], bytes, length), length);
}

/* The server's tickets are still to be passed on. */
static void connect_pair(enum nvme_auth_hash hash)
{
	SSL_CTX *context = SSL_CTX_new(TLS_server_method());
	struct error error;

	pair.psk = (struct psk){ .hash = hash, .identity = "test", .bytes = { 1, 2, 3 } };
	pair.context = tls_context_create(TCP_ROLE_HOST, &error);
	pair.ours = tls_create(pair.context, &pair.psk);
	pair.server = SSL_new(context);
	pair.sent = BIO_new(BIO_s_mem());
	pair.key_updates = 0;
	SSL_CTX_free(context);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair.ends), 0);
	SSL_set_bio(pair.server, BIO_new_socket(pair.ends[1], BIO_NOCLOSE), pair.sent);
	SSL_set_psk_find_session_callback(pair.server, find_key);
	SSL_set_msg_callback(pair.server, count_key_update);
	for (int result; (result = tls_handshake(pair.ours, pair.ends[0], &error)); pass_on(SIZE_MAX)) {
		assert_int_equal(result, -EINPROGRESS);
		SSL_accept(pair.server);
	}
	assert_int_equal(SSL_accept(pair.server), 1);
}

static void close_pair(void)
{
	SSL_free(pair.server);
	tls_free(pair.ours);
	tls_context_free(pair.context);
	close(pair.ends[0]);
	close(pair.ends[1]);
}

static ssize_t read_ours(void)
{
	return tls_read(pair.ours, pair.ends[0], scratch, sizeof(scratch));
}

/* Small and large numbers are equally likely. */
static size_t random_size(uint64_t *seed, size_t most)
{
	size_t limit = most >> random_below(seed, 12);

	return 1 + random_below(seed, MAX(limit, 1));
}

static void send_in_pieces(uint64_t *seed, size_t length)
{
	struct iovec iov[64] = { 0 };
	size_t count = 0;

	for (size_t done = 0; done < length; done += iov[count++].iov_len)
		iov[count] = (struct iovec){ data + done, count == ARRAY_SIZE(iov) - 1
								  ? length - done
								  : random_size(seed, length - done) };
	assert_int_equal(tls_encrypt(pair.ours, iov, length), length);
	tls_give_back_pages(pair.ours); /* It must spare a backlog. */

	uint64_t sent = tls_bytes_sent(pair.ours);

	assert_int_equal(tls_send_backlog(pair.ours, pair.ends[0]), 0);
	assert_true(tls_bytes_sent(pair.ours) > sent + length);
	for (size_t done = 0, size; done < length; done += size) {
		assert_true(SSL_read_ex(pair.server, got + done, length - done, &size));
		assert_int_equal(size, MIN(length - done, TLS_RECORD_SIZE));
	}
	assert_memory_equal(got, data, length);
}

static void receive_in_pieces(uint64_t *seed, size_t length)
{
	size_t done = 0;

	assert_int_equal(SSL_write(pair.server, data, (int)length), length);
	while (BIO_pending(pair.sent) > 0) {
		pass_on(random_size(seed, DATA_SIZE));
		tls_give_back_pages(pair.ours); /* It must spare the start of a record. */

		ssize_t size = read_ours();

		assert_in_range(size, 0, length - done);
		assert_memory_equal(scratch, data + done, size);
		done += (size_t)size;
	}
	assert_int_equal(done, length);
}

static void data_passes_in_any_pieces_among_tickets_padding_and_key_updates(void **state)
{
	uint64_t seed = 26;

	for (size_t i = 0; i < sizeof(data); i++)
		data[i] = (uint8_t)random_below(&seed, 3);
	for (enum nvme_auth_hash hash = NVME_AUTH_SHA256; hash <= NVME_AUTH_SHA384; hash++) {
		unsigned int requests = 0;

		connect_pair(hash);
		for (int round = 0; round < 400; round++) {
			int update = round < 300 ? -1 : (int)random_below(&seed, 3) - 1;

			SSL_set_block_padding(pair.server, round % 2 ? 0 : 1000);
			assert_true(update < 0 || SSL_key_update(pair.server, update));
			requests += update == SSL_KEY_UPDATE_REQUESTED;
			receive_in_pieces(&seed, random_size(&seed, DATA_SIZE));
			send_in_pieces(&seed, random_size(&seed, DATA_SIZE));
		}
		assert_int_equal(pair.key_updates, requests);
		close_pair();
	}
}

static void a_record_that_is_changed_or_repeated_gives_no_data(void **state)
{
	uint8_t records[2][1 + TLS_RECORD_OVERHEAD];

	for (size_t place = 0; place <= sizeof(records[0]); place++) {
		connect_pair(NVME_AUTH_SHA256);
		pass_on(SIZE_MAX);
		for (size_t i = 0; i < 2; i++) {
			SSL_write(pair.server, "x", 1);
			assert_int_equal(take_sent(records[i], sizeof(records[i])), sizeof(records[i]));
		}
		if (place < sizeof(records[0]))
			records[1][place] ^= place == 3 ? 0x80 : 2;
		else
			memcpy(records[1], records[0], sizeof(records[0]));
		for (size_t i = 0; i < 2; i++) {
			assert_int_equal(write(pair.ends[1], records[i], sizeof(records[i])),
					 sizeof(records[i]));
			assert_int_equal(read_ours(), i ? -EBADMSG : 1);
		}
		assert_int_equal(read_ours(), -EBADMSG);
		close_pair();
	}
}

static void the_data_before_a_close_notify_arrives(void **state)
{
	connect_pair(NVME_AUTH_SHA256);
	SSL_write(pair.server, "last", 4);
	SSL_shutdown(pair.server);
	pass_on(SIZE_MAX);
	assert_int_equal(read_ours(), 4);
	assert_int_equal(read_ours(), -EPIPE);
	close_pair();
}

static void a_flood_of_key_updates_ends_the_connection(void **state)
{
	connect_pair(NVME_AUTH_SHA256);
	for (int i = 0; i < 100; i++)
		assert_true(SSL_key_update(pair.server, SSL_KEY_UPDATE_NOT_REQUESTED) &&
			    SSL_write(pair.server, "x", 1));
	pass_on(SIZE_MAX);
	assert_int_equal(read_ours(), -EBADMSG);
	close_pair();
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(data_passes_in_any_pieces_among_tickets_padding_and_key_updates),
		cmocka_unit_test(a_record_that_is_changed_or_repeated_gives_no_data),
		cmocka_unit_test(the_data_before_a_close_notify_arrives),
		cmocka_unit_test(a_flood_of_key_updates_ends_the_connection),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
