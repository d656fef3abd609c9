/* One disk's export, while `export` works on it. */
#pragma once

#include "disk.h"
#include "nvme/address.h"
#include "undo.h"
#include "util/uuid.h"

#define EXPORT_DISCOVERY_PORT "8009"

/* The keys that export has put into the keyring. unexport takes them out when no host has them. */
#define EXPORT_KEY_PREFIX "export-"

#define EXPORT_KEY_USES "dhchap_key dhchap_ctrlr_key psk"

struct export
{
	struct client *client;
	const json_t *params;
	struct undo undo;
	json_t *config;		     /* From saved_fetch(), before any change. NULL in a dry run. */
	char state_folder[PATH_MAX]; /* Empty if there is none. */

	struct disk disk;
	char nqn[NVME_NQN_SIZE];
	const json_t *subsystem; /* Its saved parameters, or NULL if it is new. */
	int64_t nsid;
	int64_t ana_group;
	bool is_served; /* The disk has its namespace already. */

	struct nvme_address address;
	bool listens; /* The subsystem has a listener there already. */
	bool is_secure;

	json_t *made_files; /* An array of paths, which a failure removes. */
	json_t *printed;    /* A set of the NQNs whose commands this run has printed. */
};

static inline bool export_has(const struct export *export, const char *flag)
{
	const json_t *value = json_object_get(export->params, flag);

	return value && !json_is_false(value);
}

/* export_access.c. The first reads `address` and needs no target; the second checks against the subsystem. */
int export_read_access(struct export *export, struct error *error);
int export_check_access(struct export *export, struct error *error);

/* Whether a host of the subsystem has a key. */
bool export_has_keys(const json_t *config, const char *nqn);

/* The subsystem and its hosts, before the disk is in it; then its listeners. */
int export_admit(struct export *export, struct error *error);
int export_listen(struct export *export, struct error *error);

/* What the subsystem's NQN and serial number derive from. */
struct uuid export_derive_uuid(const struct disk *disk);

/* A new object {nqn, listen_address}. */
json_t *export_listener_params(const char *nqn, const struct nvme_address *address);

/* export_keys.c. Adds to `host` the names of the keys that the flags ask for, and makes those that are
 * missing. */
int export_choose_keys(struct export *export, json_t *host, struct error *error);

static inline bool export_has_key_flag(const struct export *export)
{
	return export_has(export, "dhchap_key") || export_has(export, "dhchap_ctrlr_key") ||
	       export_has(export, "psk") || export_has(export, "dhchap") ||
	       export_has(export, "dhchap_two_way") || export_has(export, "tls");
}

/* export_print.c. How each host connects. */
int export_print(const struct export *export, struct error *error);
