/* Descriptors of the methods for keys. The fio engine reads keyring_file_add_key from files too. */
#include "schema/methods/methods.h"

#define PARAM_NAME PARAM_KEY("name", NULL, "The key's name.", .traits = REQUIRED)

static const struct param add_key[] = {
	PARAM_NAME,
	PARAM_STRING(
		"path", NULL,
		"An absolute path. The file must belong to the daemon's user and be inaccessible to others.",
		.traits = REQUIRED),
	{ 0 },
};

static const struct param remove_key[] = { PARAM_NAME, { 0 } };

const struct method schema_keyring_methods[] = {
	{
		.name = "keyring_file_add_key",
		.help = "Read a key from a file, and give it a name. Only the path is saved.",
		.positionals = "name path",
		.params = add_key,
	},
	{
		.name = "keyring_file_remove_key",
		.help = "Remove a key from the keyring. This fails if a host or a path still needs the key.",
		.positionals = "name",
		.params = remove_key,
	},
	{
		.name = "keyring_get_keys",
		.help = "List the keys, without their secrets.",
		.result = "An array of {name, module, removed, probed, refcnt, path}.",
	},
	{ 0 },
};
