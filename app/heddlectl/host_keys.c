/* A host names its keys. One whose file could not be read is not in the keyring. */
#include "host_keys.h"

#include <string.h>

#include "schema/schema.h"

const char *host_authentication(const json_t *host)
{
	bool has_psk = param_string(host, "psk");

	if (param_string(host, "dhchap_ctrlr_key"))
		return has_psk ? "tls, dhchap two-way" : "dhchap two-way";
	if (param_string(host, "dhchap_key"))
		return has_psk ? "tls, dhchap" : "dhchap";
	return has_psk ? "tls" : "none";
}

static bool has_key(const json_t *keyring, const char *name)
{
	json_t *key;
	size_t i;

	json_array_foreach(keyring, i, key) {
		if (strcmp(param_string(key, "name"), name) == 0)
			return true;
	}
	return false;
}

size_t host_missing_keys(const json_t *host, const json_t *keyring, const char *names[HOST_KEYS])
{
	static const char *const uses[HOST_KEYS] = { "psk", "dhchap_key", "dhchap_ctrlr_key" };
	size_t count = 0;

	for (size_t i = 0; keyring && i < HOST_KEYS; i++) {
		const char *name = param_string(host, uses[i]);

		if (name && !has_key(keyring, name))
			names[count++] = name;
	}
	return count;
}
