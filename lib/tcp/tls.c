/* OpenSSL does the handshake, through a BIO of our own. Then one system call moves many records. */
#include "tcp/tls.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "auth/client_hello.h"
#include "tcp/tls_record.h"

#define BACKLOG_SIZE (TLS_BATCH_SIZE / TLS_RECORD_SIZE * TLS_MAX_RECORD + TLS_KEY_UPDATE_SIZE)
#define MAX_HANDSHAKE_INPUT (16 * KIB)

struct tls_context {
	SSL_CTX *ssl;
	BIO_METHOD *method;
	enum tcp_role role;
};

struct tls {
	SSL *ssl;	    /* Until the handshake is done. */
	int failure;	    /* A negative errno. It stays. */
	const char *reason; /* A literal. */

	/* OpenSSL reads the handshake from `fd`, and not a byte too many. */
	int fd;
	size_t handshake_input;
	unsigned int secret_count;

	struct psk psk;
	bool got_alert;

	/* A controller's. */
	bool is_answered;
	const char *refusal; /* A literal, if the answer is no for a reason that only TLS knows. */
	struct psk_offers offers;
	struct iovec first_hello; /* A copy, until it is answered. */
	enum psk_scheme scheme;	  /* That made the binder of the first hello. */

	struct tls_records records;
	size_t partial_length;
	size_t backlog_start;
	size_t backlog_end;
	uint64_t bytes_sent;
	uint8_t *partial; /* The start of a record. It lies behind the backlog. */
	uint8_t backlog[];
};

static void fail(struct tls *tls, int code, const char *reason)
{
	if (!tls->failure) {
		tls->failure = code;
		tls->reason = reason;
	}
}

static void fail_on_socket(struct tls *tls, int code)
{
	if (code == -ECONNRESET || code == -EPIPE)
		fail(tls, -ECONNRESET, "the peer closed the connection");
	else
		fail(tls, code, strerrordesc_np(-code));
}

static size_t read_socket(struct tls *tls, uint8_t *data, size_t size)
{
	ssize_t length = recv(tls->fd, data, size, MSG_DONTWAIT);

	if (length == 0 || (length < 0 && errno != EAGAIN && errno != EINTR))
		fail_on_socket(tls, length < 0 ? -errno : -ECONNRESET);
	if (length <= 0)
		return 0;
	if (tls->handshake_input == 0 && !tcp_type_is_tls(data[0]))
		fail(tls, -EPROTO,
		     "the peer speaks clear text; a host with a psk needs a secure_channel listener, and the "
		     "reverse");
	tls->handshake_input += (size_t)length;
	if (tls->handshake_input > MAX_HANDSHAKE_INPUT)
		fail(tls, -EPROTO, "the peer's handshake is too long");
	return tls->failure ? 0 : (size_t)length;
}

static int bio_read(BIO *bio, char *data, size_t size, size_t *length)
{
	struct tls *tls = BIO_get_data(bio);

	*length = tls->fd >= 0 ? read_socket(tls, (uint8_t *)data, size) : 0;
	BIO_clear_retry_flags(bio);
	if (*length == 0)
		BIO_set_retry_read(bio);
	return *length > 0;
}

static int bio_write(BIO *bio, const char *data, size_t size, size_t *length)
{
	struct tls *tls = BIO_get_data(bio);

	BIO_clear_retry_flags(bio);
	if (size > BACKLOG_SIZE - tls->backlog_end)
		return 0;
	memcpy(tls->backlog + tls->backlog_end, data, size);
	tls->backlog_end += size;
	*length = size;
	return 1;
}

static long bio_control(BIO *bio, int command, long number, void *pointer)
{
	return command == BIO_CTRL_FLUSH;
}

/* The handshake */

static bool use_suite_of_key(struct tls *tls)
{
	return SSL_set_ciphersuites(tls->ssl, tls->psk.hash == NVME_AUTH_SHA256
						      ? "TLS_AES_128_GCM_SHA256"
						      : "TLS_AES_256_GCM_SHA384") == 1;
}

static SSL_SESSION *make_session(struct tls *tls)
{
	const uint8_t suite[] = { 0x13, tls->psk.hash == NVME_AUTH_SHA256 ? 0x01 : 0x02 };
	const SSL_CIPHER *cipher = SSL_CIPHER_find(tls->ssl, suite);
	SSL_SESSION *session = cipher ? SSL_SESSION_new() : NULL;

	if (session && SSL_SESSION_set1_master_key(session, tls->psk.bytes, auth_hash_size(tls->psk.hash)) &&
	    SSL_SESSION_set_cipher(session, cipher) &&
	    SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
		return session;
	SSL_SESSION_free(session);
	return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *hash, const uint8_t **identity, size_t *length,
		     SSL_SESSION **session)
{
	struct tls *tls = SSL_get_app_data(ssl);

	*identity = (const uint8_t *)tls->psk.identity;
	*length = strlen(tls->psk.identity);
	*session = make_session(tls);
	return *session != NULL;
}

static int find_key(SSL *ssl, const uint8_t *identity, size_t length, SSL_SESSION **session)
{
	struct tls *tls = SSL_get_app_data(ssl);

	*session = NULL;
	if (length != strlen(tls->psk.identity) || !auth_equal(identity, tls->psk.identity, length))
		return 1;
	*session = make_session(tls);
	return *session != NULL;
}

/* OpenSSL shows the whole of a ClientHello only to this callback, which comes before see_hello(). */
static void copy_first_hello(int is_sent, int version, int content_type, const void *message, size_t size,
			     SSL *ssl, void *unused)
{
	struct tls *tls = SSL_get_app_data(ssl);

	if (is_sent || content_type != SSL3_RT_HANDSHAKE)
		return;
	SSL_set_msg_callback(ssl, NULL);
	tls->first_hello = (struct iovec){ malloc(size), size };
	if (tls->first_hello.iov_base)
		memcpy(tls->first_hello.iov_base, message, size);
	else
		fail(tls, -ENOMEM, "out of memory");
}

/* OpenSSL chooses the suite before it asks for the key, and cannot wait for that. So it stops here. */
static int see_hello(SSL *ssl, int *alert, void *unused)
{
	struct tls *tls = SSL_get_app_data(ssl);
	const uint8_t *extension;
	size_t size;

	*alert = SSL_AD_UNKNOWN_PSK_IDENTITY;
	if (tls->is_answered) {
		tls->is_answered = false;
		if (tls->refusal) {
			*alert = SSL_AD_DECRYPT_ERROR;
			fail(tls, -EKEYREJECTED, tls->refusal);
			return SSL_CLIENT_HELLO_ERROR;
		}
		return tls->psk.hash && use_suite_of_key(tls) ? SSL_CLIENT_HELLO_SUCCESS
							      : SSL_CLIENT_HELLO_ERROR;
	}
	tls->offers.count = 0;
	if (SSL_client_hello_get0_ext(ssl, TLSEXT_TYPE_psk, &extension, &size))
		psk_read_offers(&tls->offers, extension, size);
	if (tls->offers.count > 0)
		return SSL_CLIENT_HELLO_RETRY;
	fail(tls, -EKEYREJECTED, "the host offers no pre-shared key of TLS 1.3");
	return SSL_CLIENT_HELLO_ERROR;
}

const char *tls_offered_identity(const struct tls *tls, size_t index)
{
	return index < tls->offers.count ? tls->offers.offers[index].identity : NULL;
}

static const char *explain_openssl(unsigned long code)
{
	const char *text = ERR_reason_error_string(code);

	switch (ERR_GET_REASON(code)) {
	case SSL_R_BINDER_DOES_NOT_VERIFY:
	case SSL_R_SSLV3_ALERT_ILLEGAL_PARAMETER:
	case SSL_R_TLSV1_ALERT_DECRYPT_ERROR:
		return "the two ends have different keys";
	case SSL_R_TLSV1_ALERT_UNKNOWN_PSK_IDENTITY:
	case SSL_R_SSLV3_ALERT_HANDSHAKE_FAILURE:
		return "the peer does not have this key for this host and subsystem";
	case SSL_R_CERTIFICATE_VERIFY_FAILED:
		return "the peer answered with a certificate, not with the key";
	default:
		return text ? text : "OpenSSL failed";
	}
}

/* OpenSSL gives the traffic secrets out only as lines of a key log: a label, the client's random, the secret.
 */
static void take_secret(const SSL *ssl, const char *line)
{
	struct tls *tls = SSL_get_app_data(ssl);
	bool is_clients = strncmp(line, "CLIENT_TRAFFIC_SECRET_0 ", strlen("CLIENT_TRAFFIC_SECRET_0 ")) == 0;
	bool is_servers = strncmp(line, "SERVER_TRAFFIC_SECRET_0 ", strlen("SERVER_TRAFFIC_SECRET_0 ")) == 0;
	struct tls_direction *direction =
		is_servers == SSL_is_server(ssl) ? &tls->records.out : &tls->records.in;
	size_t length;

	if ((is_clients || is_servers) &&
	    OPENSSL_hexstr2buf_ex(direction->secret, sizeof(direction->secret), &length,
				  strrchr(line, ' ') + 1, 0) &&
	    length == auth_hash_size(tls->psk.hash))
		tls->secret_count++;
}

/* OpenSSL has sent and read no record under these secrets, so both sequences begin at 0. */
static void start_records(struct tls *tls)
{
	enum tcp_role role = SSL_is_server(tls->ssl) ? TCP_ROLE_CONTROLLER : TCP_ROLE_HOST;

	if (!SSL_session_reused(tls->ssl))
		fail(tls, -EKEYREJECTED, "the peer did not use the key");
	else if (tls->secret_count != 2 || !tls_records_start(&tls->records, tls->psk.hash, role))
		fail(tls, errno == ENOMEM ? -ENOMEM : -EIO, "OpenSSL could not make the traffic keys");
	explicit_bzero(&tls->psk, sizeof(tls->psk));
	SSL_free(tls->ssl);
	tls->ssl = NULL;
}

/* Returns whether the handshake is done. OpenSSL's errors are a thread's, so they are taken here. */
static bool step(struct tls *tls)
{
	if (tls->failure || !tls->ssl)
		return !tls->failure;
	ERR_clear_error();
	errno = 0;

	int result = SSL_do_handshake(tls->ssl);
	bool lacked_memory = errno == ENOMEM; /* OpenSSL's own errors may blame the key for that. */

	if (result == 1) {
		start_records(tls);
		return true;
	}
	result = SSL_get_error(tls->ssl, result);
	tls->got_alert = SSL_get_shutdown(tls->ssl) & SSL_RECEIVED_SHUTDOWN;
	if (result != SSL_ERROR_WANT_READ && result != SSL_ERROR_WANT_CLIENT_HELLO_CB)
		fail(tls, lacked_memory ? -ENOMEM : -EKEYREJECTED,
		     lacked_memory ? "OpenSSL ran out of memory" : explain_openssl(ERR_peek_last_error()));
	return auth_outcome(false);
}

/*
 * The binder of a second hello covers more messages. OpenSSL has verified that of the first by then, so its
 * scheme serves again. The key is always the one that was found for this hello's identity.
 */
static void choose_key(struct tls *tls, size_t index, const struct psk_candidates *candidates)
{
	const struct psk_offer *offer = &tls->offers.offers[index];

	if (candidates->hash == NVME_AUTH_SHA384 && offer->binder_length == auth_hash_size(NVME_AUTH_SHA256))
		tls->refusal =
			"the host sent a SHA-256 binder for a SHA-384 key, as tlshd does with an older "
			"GnuTLS; use a key of 32 bytes";
	else if (tls->first_hello.iov_base)
		tls->scheme = psk_choose(candidates, &tls->offers, index, tls->first_hello);
	if (!(candidates->schemes & 1U << tls->scheme))
		return;
	tls->psk.hash = candidates->hash;
	memcpy(tls->psk.identity, offer->identity, sizeof(tls->psk.identity));
	memcpy(tls->psk.bytes, candidates->bytes[tls->scheme], sizeof(tls->psk.bytes));
}

bool tls_binder_matches(const struct tls *tls, size_t index, const struct psk_candidates *candidates)
{
	return tls->first_hello.iov_base && psk_match(candidates, &tls->offers, index, tls->first_hello) >= 0;
}

void tls_answer(struct tls *tls, size_t index, const struct psk_candidates *candidates)
{
	explicit_bzero(&tls->psk, sizeof(tls->psk));
	if (candidates)
		choose_key(tls, index, candidates);
	free(tls->first_hello.iov_base);
	tls->first_hello.iov_base = NULL;
	tls->is_answered = true;
	step(tls);
}

const char *tls_peer_refusal(const struct tls *tls)
{
	return tls->failure == -ECONNRESET || tls->got_alert ? tls->reason : NULL;
}

int tls_handshake(struct tls *tls, int fd, struct error *error)
{
	tls->fd = fd;

	bool done = step(tls);
	int sent = tls_has_backlog(tls) ? tls_send_backlog(tls, fd) : 0; /* After a failure: the alert. */

	tls->fd = -1;
	if (sent < 0 && sent != -EAGAIN)
		fail_on_socket(tls, sent);
	if (tls->failure)
		return error_set(error, tls->failure, "the TLS handshake failed: %s", tls->reason);
	if (!done && SSL_want_client_hello_cb(tls->ssl))
		return TLS_WANTS_KEY;
	return done && sent == 0 ? 0 : -EINPROGRESS;
}

/* Records */

/*
 * The text overwrites the records in the same buffer. What arrives begins two records into it: one is for the
 * part that the last read has left, and one keeps the text clear of its own record.
 */
ssize_t tls_read(struct tls *tls, int fd, uint8_t *scratch, size_t size)
{
	const size_t start = ROUND_UP(2 * TLS_MAX_RECORD, CACHE_LINE);

	if (unlikely(tls->records.failure))
		return tls->records.failure;

	ssize_t received = recv(fd, scratch + start, size - start, MSG_DONTWAIT);

	if (received <= 0)
		return tcp_read_failure(received);

	struct tcp_input input = { memcpy(scratch + start - tls->partial_length, tls->partial,
					  tls->partial_length),
				   tls->partial_length + (size_t)received };
	size_t total = tls_records_open(&tls->records, &input, scratch);
	int failure = tls->records.failure;

	if (unlikely(failure))
		return failure == -EPIPE && total > 0 ? (ssize_t)total : failure;
	tls->partial_length = input.length;
	memcpy(tls->partial, input.next, input.length);
	return (ssize_t)total;
}

ssize_t tls_encrypt(struct tls *tls, const struct iovec *iov, size_t length)
{
	if (unlikely(tls->failure))
		return tls->failure;
	length = MIN(length, TLS_BATCH_SIZE);

	ssize_t size = tls_records_seal(&tls->records, iov, length, tls->backlog);

	if (unlikely(size < 0))
		return tls->failure = (int)size;
	tls->backlog_end = (size_t)size;
	return (ssize_t)length;
}

bool tls_has_backlog(const struct tls *tls)
{
	return tls->backlog_end > 0;
}

uint64_t tls_bytes_sent(const struct tls *tls)
{
	return tls->bytes_sent;
}

void tls_give_back_pages(struct tls *tls)
{
	size_t page = (size_t)getpagesize();
	size_t head = -(uintptr_t)tls->backlog % page;

	if (!tls_has_backlog(tls))
		madvise(tls->backlog + head, (BACKLOG_SIZE - head) / page * page, MADV_DONTNEED);
}

int tls_send_backlog(struct tls *tls, int fd)
{
	ssize_t length = send(fd, tls->backlog + tls->backlog_start, tls->backlog_end - tls->backlog_start,
			      MSG_DONTWAIT | MSG_NOSIGNAL);

	if (length < 0)
		return errno == EINTR ? -EAGAIN : -errno;
	tls->backlog_start += (size_t)length;
	tls->bytes_sent += (uint64_t)length;
	if (tls->backlog_start < tls->backlog_end)
		return -EAGAIN;
	tls->backlog_start = tls->backlog_end = 0;
	return 0;
}

/* Making and freeing */

static bool configure(struct tls_context *context)
{
	SSL_CTX *ssl = context->ssl;

	/* Linux's TLS takes nothing but data after the handshake, so no tickets. */
	SSL_CTX_set_options(ssl, SSL_OP_NO_TICKET);
	SSL_CTX_clear_options(ssl, SSL_OP_ALLOW_NO_DHE_KEX);
	SSL_CTX_set_session_cache_mode(ssl, SSL_SESS_CACHE_OFF);
	SSL_CTX_set_keylog_callback(ssl, take_secret);
	if (context->role == TCP_ROLE_HOST) {
		/* No authority is loaded, so no certificate passes. */
		SSL_CTX_set_verify(ssl, SSL_VERIFY_PEER, NULL);
		SSL_CTX_set_psk_use_session_callback(ssl, offer_key);
	} else {
		SSL_CTX_set_msg_callback(ssl, copy_first_hello);
		SSL_CTX_set_client_hello_cb(ssl, see_hello, NULL);
		SSL_CTX_set_psk_find_session_callback(ssl, find_key);
	}
	return SSL_CTX_set_min_proto_version(ssl, TLS1_3_VERSION) && SSL_CTX_set_num_tickets(ssl, 0) &&
	       BIO_meth_set_read_ex(context->method, bio_read) &&
	       BIO_meth_set_write_ex(context->method, bio_write) &&
	       BIO_meth_set_ctrl(context->method, bio_control);
}

struct tls_context *tls_context_create(enum tcp_role role, struct error *error)
{
	struct tls_context *context = calloc(1, sizeof(*context));

	if (!context) {
		error_format_errno(error, -ENOMEM, "cannot set up TLS 1.3");
		return NULL;
	}
	context->role = role;
	context->ssl = SSL_CTX_new(role == TCP_ROLE_HOST ? TLS_client_method() : TLS_server_method());
	context->method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "heddle");
	if (context->ssl && context->method && configure(context))
		return context;
	error_format(error, -EIO, "cannot set up TLS 1.3: %s", explain_openssl(ERR_peek_last_error()));
	auth_outcome(false);
	tls_context_free(context);
	return NULL;
}

void tls_context_free(struct tls_context *context)
{
	if (!context)
		return;
	SSL_CTX_free(context->ssl);
	BIO_meth_free(context->method);
	free(context);
}

static bool prepare(struct tls *tls, const struct tls_context *context)
{
	BIO *bio = BIO_new(context->method);

	if (!bio)
		return false;
	BIO_set_data(bio, tls);
	BIO_set_init(bio, 1);
	SSL_set_bio(tls->ssl, bio, bio);
	if (context->role == TCP_ROLE_HOST)
		SSL_set_connect_state(tls->ssl);
	else
		SSL_set_accept_state(tls->ssl);
	return SSL_set_app_data(tls->ssl, tls) && (!tls->psk.hash || use_suite_of_key(tls));
}

struct tls *tls_create(struct tls_context *context, const struct psk *psk)
{
	struct tls *tls = malloc(sizeof(*tls) + BACKLOG_SIZE + TLS_MAX_RECORD);

	if (!tls)
		return NULL;
	*tls = (struct tls){ .ssl = SSL_new(context->ssl), .fd = -1, .partial = tls->backlog + BACKLOG_SIZE };
	if (psk)
		tls->psk = *psk;
	if (auth_outcome(tls->ssl && prepare(tls, context)))
		return tls;
	tls_free(tls);
	return NULL;
}

void tls_free(struct tls *tls)
{
	if (!tls)
		return;
	SSL_free(tls->ssl);
	tls_records_end(&tls->records);
	free(tls->first_hello.iov_base);
	explicit_bzero(&tls->psk, sizeof(tls->psk));
	free(tls);
}
