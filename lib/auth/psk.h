/* From a configured key to the identity and pre-shared key of TLS (NVMe/TCP 1.1, 3.6.1.3). */
#pragma once

#include "auth/key.h"
#include "nvme/nqn.h"

/* "NVMe1R02 HOSTNQN SUBNQN DIGEST" */
#define PSK_IDENTITY_SIZE (9 + 2 * (NVME_NQN_MAX_LENGTH + 1) + 64 + 1)

enum psk_scheme {
	PSK_VERSION_0, /* SPDK's only one. */
	PSK_VERSION_1,
	PSK_VERSION_1_OLD_LIBNVME, /* Until 2025 libnvme built HKDF's label differently. */
};

/* It is secret: wipe it. */
struct psk {
	char identity[PSK_IDENTITY_SIZE];
	enum nvme_auth_hash hash; /* It chooses the cipher suite, and gives the length. */
	uint8_t bytes[48];
};

struct psk_names {
	char hostnqn[NVME_NQN_SIZE];
	char subnqn[NVME_NQN_SIZE];
};

/* Version 0 has room for 245 bytes of names. With longer ones this gives version 1. */
bool psk_derive(struct psk *psk, const struct auth_key *key, enum psk_scheme scheme, const char *hostnqn,
		const char *subnqn);

/* Whom a peer's identity claims to join. False if it is not NVMe's. */
bool psk_read_names(const char *identity, struct psk_names *names);

/* Derives in whichever way gives this identity. False if none does. */
bool psk_derive_for(struct psk *psk, const struct auth_key *key, const char *identity);
