/* Writing a key into a file that only its owner can read. */
#pragma once

#include "auth/key.h"

/* Never over another file, which may hold the only copy of a key. It is on the disk when this returns. */
int key_file_create(const char *path, const struct auth_key *key, struct error *error);

/* Whether the file is one that the keyring would take, and holds this key. */
bool key_file_holds(const char *path, const struct auth_key *key);
