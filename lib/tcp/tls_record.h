/*
 * The records of TLS 1.3 after the handshake (RFC 8446, 5), on OpenSSL's AES-GCM. SSL_write() and SSL_read()
 * would copy each byte twice more.
 */
#pragma once

#include <sys/types.h>

#include <openssl/types.h>

#include "auth/crypto.h"
#include "tcp/input.h"
#include "tcp/pdu.h"
#include "util/iov.h"

#define TLS_RECORD_SIZE (16 * KIB) /* Of its content. */
#define TLS_RECORD_OVERHEAD 22	   /* The header, the content type and the tag. */
#define TLS_MAX_RECORD (TLS_RECORD_SIZE + TLS_RECORD_OVERHEAD)
#define TLS_KEY_UPDATE_SIZE (5 + TLS_RECORD_OVERHEAD)
#define TLS_IV_SIZE 12

struct tls_direction {
	EVP_CIPHER_CTX *cipher;
	uint64_t sequence;
	uint8_t iv[TLS_IV_SIZE];
	uint8_t secret[AUTH_MAX_HASH_SIZE];
};

/* The user zeroes it, and sets the two secrets. */
struct tls_records {
	struct tls_direction in;
	struct tls_direction out;
	enum nvme_auth_hash hash;
	enum tcp_role role;
	bool owes_key_update;
	unsigned int key_updates; /* In this call of tls_records_open(). */
	int failure;		  /* Of `in`: -EPIPE after close_notify, or -EBADMSG. It stays. */

	/* A handshake message, which may span records. */
	uint8_t message_header[4];
	uint32_t message_received;
};

/* `role` is that of this end. It fails if OpenSSL does. */
bool tls_records_start(struct tls_records *records, enum nvme_auth_hash hash, enum tcp_role role);

/* Also if it was never started. */
void tls_records_end(struct tls_records *records);

/*
 * Encrypts `length` bytes into full records and a last one. `target` has room for TLS_KEY_UPDATE_SIZE more
 * than these take. Returns the number of bytes there, or -EBADMSG if OpenSSL fails.
 */
ssize_t tls_records_seal(struct tls_records *records, const struct iovec *iov, size_t length,
			 uint8_t *target);

/*
 * Decrypts the whole records of `input`, which keeps the rest, and returns the length of their data. It stops
 * at a `failure`. `text` may lie in the same buffer, if it begins at least TLS_MAX_RECORD before the input.
 */
size_t tls_records_open(struct tls_records *records, struct tcp_input *input, uint8_t *text);
