/* The hashes and groups of NVMe's authentication, on OpenSSL. What returns bool fails if OpenSSL does. */
#pragma once

#include <stdbool.h>
#include <sys/uio.h>

#include "nvme/auth.h"
#include "util/error.h"

#define AUTH_MAX_HASH_SIZE 64
#define AUTH_MAX_GROUP_SIZE 1024

/* Sets have a bit for each ID. */
#define AUTH_ALL_HASHES 0x0eU
#define AUTH_ALL_GROUPS 0x3fU

/* In bytes. 0 for an unknown ID, and for the null group. */
size_t auth_hash_size(unsigned int hash);
size_t auth_group_size(unsigned int group);

/* SPDK's names, of known IDs. */
const char *auth_hash_name(enum nvme_auth_hash hash);
const char *auth_group_name(enum nvme_auth_group group);

/* Each adds the names of a list such as "sha256,sha512" to a set. */
int auth_parse_hashes(const char *list, unsigned int *set, struct error *error);
int auth_parse_groups(const char *list, unsigned int *set, struct error *error);

bool auth_random(void *bytes, size_t length);

/* Its time does not depend on the bytes. */
bool auth_equal(const void *a, const void *b, size_t length);

bool auth_digest(enum nvme_auth_hash hash, struct iovec data, uint8_t *result);

bool auth_hmac(enum nvme_auth_hash hash, struct iovec key, const struct iovec *parts, size_t count,
	       uint8_t *result);

struct iovec auth_text(const char *text);

/* One side's secret of a Diffie-Hellman exchange. The next two functions take milliseconds. */
struct auth_exchange;

/* Writes auth_group_size() bytes. NULL on failure. */
struct auth_exchange *auth_exchange_begin(enum nvme_auth_group group, uint8_t *public_value);

/* The session key is the hash of the shared secret. It also fails for a value that is not of the group. */
bool auth_exchange_finish(struct auth_exchange *exchange, struct iovec peer_value, enum nvme_auth_hash hash,
			  uint8_t *session_key);

void auth_exchange_free(struct auth_exchange *exchange);

/* Passes its argument on. After a failure it empties OpenSSL's errors, which the application would find. */
bool auth_outcome(bool succeeded);
