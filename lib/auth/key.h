/* Keys in the text form that nvme-cli makes. No message of this file quotes a key. */
#pragma once

#include "auth/crypto.h"
#include "util/secret.h"

enum auth_key_type {
	AUTH_KEY_NONE,
	AUTH_KEY_DHCHAP, /* DHHC-1:hh:...: */
	AUTH_KEY_TLS,	 /* NVMeTLSkey-1:hh:...: */
};

/* All zero is no key. Whoever holds a copy wipes it. */
struct auth_key {
	enum auth_key_type type;
	enum nvme_auth_hash hash; /* That transforms it before use. */
	size_t length;
	uint8_t bytes[AUTH_MAX_HASH_SIZE];
};

/* Such as "DHHC-1". */
const char *auth_key_prefix(enum auth_key_type type);

/* With AUTH_KEY_NONE as `wanted`, either type will do. White space may follow the key. */
int auth_key_parse(struct auth_key *key, const char *text, enum auth_key_type wanted, struct error *error);

void auth_key_format(const struct auth_key *key, char text[SECRET_SIZE]);

/* A `length` of 0 means that of the hash, or 32 bytes without one. */
int auth_key_generate(struct auth_key *key, enum auth_key_type type, unsigned int hash, size_t length,
		      struct error *error);

void auth_key_wipe(struct auth_key *key);
