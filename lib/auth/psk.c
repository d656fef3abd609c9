/* Two rounds of HKDF: the first ties the key to its host, and the second to the identity. */
#include "auth/psk.h"

#include <stdio.h>
#include <string.h>

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

#define IDENTITY_START "NVMe0R01 "
#define MAX_CONTEXT UINT8_MAX

/* HkdfLabel of RFC 8446, 7.1. The old form has a little-endian length, and none before its two strings. */
static size_t build_label(char *info, size_t size, size_t length, const char *label, const char *context,
			  bool old)
{
	if (old)
		return (size_t)snprintf(info, size, "%c%c%s%s", (int)length, 0, label, context);
	return (size_t)snprintf(info, size, "%c%c%c%s%c%s", 0, (int)length, (int)strlen(label), label,
				(int)strlen(context), context);
}

/* The output is as long as the hash, and so is the input. */
static bool expand(enum nvme_auth_hash hash, const uint8_t *input, const char *label, const char *context,
		   bool old, uint8_t *output)
{
	size_t length = auth_hash_size(hash);
	char info[2 * MAX_CONTEXT];
	size_t info_length = build_label(info, sizeof(info), length, label, context, old);
	const OSSL_PARAM parameters[] = {
		OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)auth_hash_name(hash), 0),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)input, length),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, info, info_length),
		OSSL_PARAM_END,
	};
	EVP_KDF *kdf = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_HKDF, NULL);
	EVP_KDF_CTX *state = kdf ? EVP_KDF_CTX_new(kdf) : NULL;
	bool good = state && strlen(context) <= MAX_CONTEXT &&
		    EVP_KDF_derive(state, output, length, parameters) == 1;

	EVP_KDF_CTX_free(state);
	EVP_KDF_free(kdf);
	return auth_outcome(good);
}

/* Version 1 ends with a digest of the key, and derives from that in place of the names. */
static bool derive_version_1(struct psk *psk, const uint8_t *retained, const char *hostnqn,
			     const char *subnqn, bool old)
{
	const struct iovec parts[] = { auth_text(hostnqn), auth_text(" "), auth_text(subnqn),
				       auth_text(" NVMe-over-Fabrics") };
	size_t length = auth_hash_size(psk->hash);
	uint8_t digest[AUTH_MAX_HASH_SIZE];
	char context[MAX_CONTEXT];
	char *encoded = context + snprintf(context, sizeof(context), "%02u ", psk->hash);

	if (!auth_hmac(psk->hash, (struct iovec){ (void *)retained, length }, parts, ARRAY_SIZE(parts),
		       digest))
		return false;
	EVP_EncodeBlock((uint8_t *)encoded, digest, (int)length);
	snprintf(psk->identity, sizeof(psk->identity), "NVMe1R%02u %s %s %s", psk->hash, hostnqn, subnqn,
		 encoded);
	return expand(psk->hash, retained, "tls13 nvme-tls-psk", context, old, psk->bytes);
}

bool psk_derive(struct psk *psk, const struct auth_key *key, enum psk_scheme scheme, const char *hostnqn,
		const char *subnqn)
{
	bool old = scheme == PSK_VERSION_1_OLD_LIBNVME;
	uint8_t retained[sizeof(psk->bytes)];

	*psk = (struct psk){ .hash = key->length == 32 ? NVME_AUTH_SHA256 : NVME_AUTH_SHA384 };
	snprintf(psk->identity, sizeof(psk->identity), "NVMe0R%02u %s %s", psk->hash, hostnqn, subnqn);
	memcpy(retained, key->bytes, sizeof(retained));

	bool good = !key->hash || expand(psk->hash, key->bytes, "tls13 HostNQN", hostnqn, old, retained);

	if (good && scheme == PSK_VERSION_0 && strlen(psk->identity) <= MAX_CONTEXT)
		good = expand(psk->hash, retained, "tls13 nvme-tls-psk", psk->identity, false, psk->bytes);
	else if (good)
		good = derive_version_1(psk, retained, hostnqn, subnqn, old);
	explicit_bzero(retained, sizeof(retained));
	return good;
}

/* Returns what follows the word, or NULL. */
static const char *read_name(const char *text, char name[NVME_NQN_SIZE])
{
	size_t length = strcspn(text, " ");

	if (length == 0 || length > NVME_NQN_MAX_LENGTH)
		return NULL;
	memcpy(name, text, length);
	name[length] = '\0';
	return text + length;
}

bool psk_read_names(const char *identity, struct psk_names *names)
{
	if (strlen(identity) < strlen(IDENTITY_START) || strncmp(identity, "NVMe", 4) != 0)
		return false;

	const char *rest = read_name(identity + strlen(IDENTITY_START), names->hostnqn);

	return rest && *rest == ' ' && read_name(rest + 1, names->subnqn);
}

bool psk_derive_for(struct psk *psk, const struct auth_key *key, const char *identity)
{
	size_t length = strlen(identity);
	struct psk_names names;

	if (!psk_read_names(identity, &names))
		return false;
	for (enum psk_scheme scheme = PSK_VERSION_0; scheme <= PSK_VERSION_1_OLD_LIBNVME; scheme++) {
		if (psk_derive(psk, key, scheme, names.hostnqn, names.subnqn) &&
		    strlen(psk->identity) == length && auth_equal(psk->identity, identity, length))
			return true;
	}
	explicit_bzero(psk, sizeof(*psk));
	return false;
}
