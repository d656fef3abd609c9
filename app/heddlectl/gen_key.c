/* gen-key: a new random key, in the form that nvme-cli, SPDK and Linux read. It needs no daemon. */
#include <string.h>

#include "command.h"
#include "key_file.h"

static int generate(struct client *client, const json_t *params, struct error *error)
{
	enum auth_key_type type =
		strcmp(param_string(params, "type"), "tls") == 0 ? AUTH_KEY_TLS : AUTH_KEY_DHCHAP;
	const char *path = param_string(params, "file");
	char text[SECRET_SIZE];
	struct auth_key key;
	int result = 0;

	if (auth_key_generate(&key, type, (unsigned int)param_number(params, "hmac", type == AUTH_KEY_TLS),
			      (size_t)param_number(params, "key_length", 0), error) < 0)
		return error->code;
	auth_key_format(&key, text);
	if (!path)
		puts(text);
	else if (!client->is_dry_run)
		result = key_file_create(path, &key, error);
	auth_key_wipe(&key);
	explicit_bzero(text, sizeof(text));
	return result;
}

static const struct param parameters[] = {
	PARAM_STRING("type", NULL, "For DH-HMAC-CHAP or for TLS.", .traits = REQUIRED,
		     .choices = "dhchap tls"),
	PARAM_STRING("file", NULL, "A new file that only you can read. Default: standard output."),
	PARAM_INTEGER(
		"hmac", "-m",
		"The hash that ties the key to an NQN: 0 none, 1 SHA-256, 2 SHA-384, 3 SHA-512 (not for "
		"tls). Default: 0 for dhchap, 1 for tls.",
		.maximum = 3),
	PARAM_INTEGER("key_length", "-l",
		      "In bytes: 32, 48 or 64 (not for tls). Default: the length of the hash, or 32.",
		      .maximum = 64),
	{ 0 },
};

const struct command command_gen_key = {
	.method = { .name = "gen-key",
		    .help = "Make a random key.",
		    .positionals = "type file",
		    .params = parameters },
	.run = generate,
};
