/*
 * The keys of the configuration's objects, which the daemon and heddlectl both take apart. A key is pairs of
 * a noun and a name, all separated by tabs: "subsystem\tNQN\thost\tNQN". Keys are part of the state's format.
 */
#pragma once

#include <stddef.h>

/* A key's root is its first pair, and its parent is all but its last pair. The second may be 0. */
size_t key_root_length(const char *key);
size_t key_parent_length(const char *key);
