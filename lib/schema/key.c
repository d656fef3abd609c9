/* The parts of an object's key. */
#include "schema/key.h"

#include <string.h>

size_t key_root_length(const char *key)
{
	size_t noun = strcspn(key, "\t");

	return key[noun] ? noun + 1 + strcspn(key + noun + 1, "\t") : noun;
}

size_t key_parent_length(const char *key)
{
	const char *name = strrchr(key, '\t');
	const char *noun = name ? memrchr(key, '\t', (size_t)(name - key)) : NULL;

	return noun ? (size_t)(noun - key) : 0;
}
