/* From a configured key to the identity and pre-shared key of TLS (NVMe/TCP 1.1, 3.6.1.3). */
#pragma once

#include "auth/key.h"
#include "nvme/nqn.h"

/* "NVMe1R02 HOSTNQN SUBNQN DIGEST" */
#define PSK_IDENTITY_SIZE (9 + 2 * (NVME_NQN_MAX_LENGTH + 1) + 64 + 1)
#define PSK_MAX_SIZE 48

/*
 * An identity's version, with a way to derive the key. libnvme follows the standard since 1.16. Its earlier
 * releases give other keys, and others again on an OpenSSL before 3.0.14 or 3.3.1, in which
 * EVP_PKEY_CTX_add1_hkdf_info() keeps only its last argument. A host tries them in this order.
 */
enum psk_scheme {
	PSK_VERSION_0,		   /* The standard's, and SPDK's only one. */
	PSK_VERSION_0_LIBNVME_1_7, /* To 1.15. */
	PSK_VERSION_1,
	PSK_VERSION_1_LIBNVME_1_11, /* To 1.15. Release 1.10 cannot make a key of version 1. */
	PSK_VERSION_1_LIBNVME_1_7,  /* To 1.9. */
	PSK_VERSION_0_LIBNVME_1_4,  /* To 1.6. */
	PSK_VERSION_0_LIBNVME_OLD_OPENSSL,
	PSK_VERSION_1_LIBNVME_1_11_OLD_OPENSSL,
	PSK_VERSION_1_LIBNVME_1_7_OLD_OPENSSL,
};

#define PSK_SCHEMES (PSK_VERSION_1_LIBNVME_1_7_OLD_OPENSSL + 1)

/* It is secret: wipe it. */
struct psk {
	char identity[PSK_IDENTITY_SIZE];
	enum nvme_auth_hash hash; /* It chooses the cipher suite, and gives the length. */
	uint8_t bytes[PSK_MAX_SIZE];
};

/* The keys that one identity may stand for. It is secret: wipe it. */
struct psk_candidates {
	enum nvme_auth_hash hash;
	unsigned int schemes; /* A bit for each scheme that gives the identity. */
	uint8_t bytes[PSK_SCHEMES][PSK_MAX_SIZE];
};

struct psk_names {
	char hostnqn[NVME_NQN_SIZE];
	char subnqn[NVME_NQN_SIZE];
};

/* PSK_VERSION_0 has room for 245 bytes of names. The other schemes take any NQNs. */
bool psk_scheme_fits(enum psk_scheme scheme, const char *hostnqn, const char *subnqn);

/* False if the names do not fit, or OpenSSL fails. */
bool psk_derive(struct psk *psk, const struct auth_key *key, enum psk_scheme scheme, const char *hostnqn,
		const char *subnqn);

/* Whom a peer's identity claims to join. False if it is not NVMe's. */
bool psk_read_names(const char *identity, struct psk_names *names);

/* Derives in every way that gives this identity. False if none does. */
bool psk_derive_for(struct psk_candidates *candidates, const struct auth_key *key, const char *identity);

/* Whether a ClientHello's binder (RFC 8446, 4.2.11.2) was made with this key. All three are of hash size. */
bool psk_binder_matches(enum nvme_auth_hash hash, const uint8_t *psk, const uint8_t *transcript_hash,
			const uint8_t *binder);
