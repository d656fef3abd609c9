/*
 * TLS 1.3 with a pre-shared key, under the PDU stream. After the handshake, give it to the receiver and the
 * sender. One thread at a time; nothing blocks.
 */
#pragma once

#include <sys/types.h>

#include "auth/psk.h"
#include "tcp/pdu.h"
#include "util/iov.h"

/* The most that one call of tls_encrypt() takes: whole records. Less costs system calls. */
#define TLS_BATCH_SIZE (512 * KIB)

/* What the connections of one role share. It outlives them. Any thread may use it. */
struct tls_context;

struct tls_context *tls_context_create(enum tcp_role role, struct error *error);
void tls_context_free(struct tls_context *context);

/* A host brings its key; a controller passes NULL. Returns NULL without memory. */
struct tls *tls_create(struct tls_context *context, const struct psk *psk);
void tls_free(struct tls *tls);

#define TLS_WANTS_KEY 1

/*
 * Returns 0 when it is done; -EINPROGRESS until the socket is readable, or with tls_has_backlog() writable;
 * -ECONNRESET if the peer has left; another error; or, to a controller, TLS_WANTS_KEY.
 */
int tls_handshake(struct tls *tls, int fd, struct error *error);

/* After TLS_WANTS_KEY: the host's offers, as it sent them. NULL past the last; there is at least one. */
const char *tls_offered_identity(const struct tls *tls, size_t index);

/* After TLS_WANTS_KEY: whether one of these keys made that offer. False after a second ClientHello. */
bool tls_binder_matches(const struct tls *tls, size_t index, const struct psk_candidates *candidates);

/*
 * The answer to TLS_WANTS_KEY: the keys that the offer at `index` may stand for, or NULL to refuse. It does
 * the key exchange, but leaves the socket alone.
 */
void tls_answer(struct tls *tls, size_t index, const struct psk_candidates *candidates);

/* After a failed handshake: the reason, a literal, if the peer ended it by an alert or by leaving. Or NULL.
 */
const char *tls_peer_refusal(const struct tls *tls);

bool tls_has_backlog(const struct tls *tls);

/* What the kernel has taken. The sender counts its bytes earlier, when they are encrypted. */
uint64_t tls_bytes_sent(const struct tls *tls);

/* For an idle connection: frees the pages that a burst has touched, unless there is a backlog. */
void tls_give_back_pages(struct tls *tls);

/* The rest is for the receiver and the sender. */

/* One read. It keeps no whole record back. `size` is at least four records. Returns as tcp_read() does. */
ssize_t tls_read(struct tls *tls, int fd, uint8_t *scratch, size_t size);

/* Adds up to `length` bytes to an empty backlog. Returns how many, or a negative errno. */
ssize_t tls_encrypt(struct tls *tls, const struct iovec *iov, size_t length);

/* One send. Returns 0 if that has emptied the backlog, -EAGAIN, or another negative errno. */
int tls_send_backlog(struct tls *tls, int fd);
