/* Keys by name. Hosts hold only names, so a key that is not here admits nobody. For the control thread. */
#pragma once

#include "auth/key.h"
#include "util/hash.h"

#define KEY_NAME_SIZE 256

struct keyring_entry {
	struct list link;
	struct hash_node by_name;
	struct hash_node by_serial;
	char name[KEY_NAME_SIZE];
	struct auth_key key;
	uint64_t serial; /* No other entry ever has the same. */
};

/* The key is copied. -EEXIST and -ENOMEM. */
int keyring_add(const char *name, const struct auth_key *key, struct error *error);

/* Both wipe what they remove. */
void keyring_remove(const char *name);
void keyring_clear(void);

/* NULL if there is none. */
const struct keyring_entry *keyring_find(const char *name);

/* The same, but the key must be of this type, and `error` says what is wrong. */
const struct keyring_entry *keyring_get(const char *name, enum auth_key_type type, struct error *error);

/* 0 if there is no such key. */
uint64_t keyring_serial(const char *name);

/* Empty if no key has this serial. */
const char *keyring_name(uint64_t serial);

/* For an upgrade: a key's file may have changed or gone since it was read. The second is -ENOENT without the
 * key. */
void keyring_hand_over(void);
int keyring_take_over(const char *name, struct error *error);
