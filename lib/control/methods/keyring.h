/* The methods for keys. */
#pragma once

#include "control/call.h"
#include "util/secret.h"

extern const struct handler keyring_handlers[];

/* As libheddle takes them. Wipe them after use. */
struct key_texts {
	char dhchap_key[SECRET_SIZE];
	char dhchap_ctrlr_key[SECRET_SIZE];
	char psk[SECRET_SIZE];
};

/* Fails unless the keys that the parameters name are there, and of the right types. `texts` may be NULL. */
int keys_read(struct call *call, struct key_texts *texts);

/* Makes the names of the DH-HMAC-CHAP keys those of `params`. */
void keys_replace(json_t *saved, const json_t *params);

/* The sets that "dhchap_digests" and "dhchap_dhgroups" allow. */
int keys_read_algorithms(const json_t *params, unsigned int *hashes, unsigned int *groups,
			 struct error *error);
