/* Standard output has only lines to paste into a shell, or with --uri only URIs. The rest are notes. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "auth/key.h"
#include "command.h"
#include "export.h"
#include "nvme/transport_id.h"
#include "schema/words.h"
#include "util/file.h"
#include "util/text.h"

#define KEY_FILE_LIMIT (4 * KIB)
#define THIS_MACHINE "ADDRESS_OF_THIS_MACHINE"

static void print_quoted(const char *flag, const char *text)
{
	bool is_plain = true;

	for (const char *letter = text; *letter; letter++)
		is_plain &= isalnum((unsigned char)*letter) || strchr(PLAIN_PUNCTUATION ":%+/=", *letter);
	printf(" %s %s", flag, is_plain ? text : "'");
	for (const char *letter = text; !is_plain && *letter; letter++)
		printf(*letter == '\'' ? "'\\%c'" : "%c", *letter);
	if (!is_plain)
		putchar('\'');
}

static const char *key_path(const json_t *config, const json_t *host, const char *use)
{
	return param_string(saved_find(config, "keyring_file_add_key", "name", param_string(host, use)),
			    "path");
}

/* A secret is printed only for a command line that is about keys. */
static void print_key(const struct export *export, const char *flag, const char *path,
		      const char *placeholder)
{
	char text[SECRET_SIZE];
	struct auth_key key;
	struct error unused;
	size_t length;
	char *read;

	text_copy(text, sizeof(text), placeholder);
	if (path && export_has_key_flag(export) &&
	    file_read(path, KEY_FILE_LIMIT, &read, &length, &unused) == 0) {
		if (auth_key_parse(&key, read, AUTH_KEY_NONE, &unused) == 0)
			auth_key_format(&key, text);
		auth_key_wipe(&key);
		explicit_bzero(read, length);
		free(read);
	}
	print_quoted(flag, text);
	explicit_bzero(text, sizeof(text));
}

static const char *traddr_for_hosts(const struct nvme_address *address)
{
	return strcmp(address->traddr, "0.0.0.0") == 0 || strcmp(address->traddr, "::") == 0
		       ? THIS_MACHINE
		       : address->traddr;
}

/* A host with a PSK needs a listener with TLS, and any other one without. The export's own comes first. */
static struct nvme_address choose_address(const struct export *export, const json_t *config,
					  const json_t *host)
{
	struct nvme_address chosen = export->address;
	struct nvme_address address;
	int best = 0;

	saved_for_each(listener, config, "nvmf_subsystem_add_listener", "nqn", export->nqn) {
		if (!saved_address(listener, &address) ||
		    param_boolean(listener, "secure_channel", false) != (param_string(host, "psk") != NULL))
			continue;

		int likeness = 1 + (strcmp(address.traddr, export->address.traddr) == 0) +
			       nvme_address_equal(&address, &export->address);

		if (likeness > best) {
			best = likeness;
			chosen = address;
		}
	}
	return chosen;
}

/* `host` is NULL for any host. */
static void print_commands(const struct export *export, const json_t *config, const json_t *host,
			   const struct nvme_address *address)
{
	if (param_string(host, "psk")) {
		fputs("nvme check-tls-key --insert", stdout);
		print_quoted("--hostnqn", param_string(host, "host"));
		print_quoted("--subsysnqn", export->nqn);
		print_key(export, "--keydata", key_path(config, host, "psk"), "TEXT_OF_THE_PSK");
		putchar('\n');
	}
	printf("nvme connect -t %s", address->trtype == NVME_TRTYPE_RDMA ? "rdma" : "tcp");
	print_quoted("-a", traddr_for_hosts(address));
	print_quoted("-s", address->trsvcid);
	print_quoted("-n", export->nqn);
	if (host)
		print_quoted("-q", param_string(host, "host"));
	if (param_string(host, "psk"))
		fputs(" --tls", stdout);
	if (param_string(host, "dhchap_key"))
		print_key(export, "--dhchap-secret", key_path(config, host, "dhchap_key"), "TEXT_OF_THE_KEY");
	if (param_string(host, "dhchap_ctrlr_key"))
		print_key(export, "--dhchap-ctrl-secret", key_path(config, host, "dhchap_ctrlr_key"),
			  "TEXT_OF_THE_CONTROLLER_KEY");
	putchar('\n');
}

static void print_host(const struct export *export, const json_t *config, const json_t *host)
{
	struct nvme_address address = choose_address(export, config, host);
	bool is_first = !json_object_get(export->printed, export->nqn);
	struct nvme_transport_id id = { .address = address, .nsid = (uint32_t) export->nsid };
	char uri[NVME_URI_SIZE];
	char use[WORD_SIZE];

	text_copy(id.address.traddr, sizeof(id.address.traddr), traddr_for_hosts(&address));
	text_copy(id.subnqn, sizeof(id.subnqn), export->nqn);
	text_copy(id.hostnqn, sizeof(id.hostnqn), host ? param_string(host, "host") : "");
	nvme_transport_id_format_uri(uri, &id);
	for (const char *uses = EXPORT_KEY_USES; is_first && words_next(&uses, use);) {
		if (key_path(config, host, use))
			complain("the %s of %s is in %s", use, id.hostnqn, key_path(config, host, use));
	}
	if (export_has(export, "uri")) {
		puts(uri);
		return;
	}
	complain("for libheddle, heddle-perf and fio, the disk is %s", uri);
	if (is_first)
		print_commands(export, config, host, &address);
}

/* For the hosts that were named, or else for all that may connect. */
int export_print(const struct export *export, struct error *error)
{
	const json_t *named = json_object_get(export->params, "allow_host");
	json_t *config = saved_fetch(export->client, error);

	if (!config)
		return error->code;

	const json_t *subsystem = saved_find(config, "nvmf_create_subsystem", "nqn", export->nqn);

	for (size_t i = 0; i < json_array_size(named); i++)
		print_host(export, config,
			   saved_find_host(config, export->nqn, json_string_value(json_array_get(named, i))));
	if (param_boolean(subsystem, "allow_any_host", false)) {
		print_host(export, config, NULL);
	} else if (!named) {
		saved_for_each(host, config, "nvmf_subsystem_add_host", "nqn", export->nqn)
			print_host(export, config, host);
	}
	json_object_set_new(export->printed, export->nqn, json_true());
	json_decref(config);
	return 0;
}
