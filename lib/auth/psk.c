/* Two rounds of HKDF: the first ties the key to its host, and the second to the identity. */
#include "auth/psk.h"

#include <stdio.h>
#include <string.h>

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

#define IDENTITY_START "NVMe0R01 "
#define MAX_CONTEXT UINT8_MAX
#define INFO_SIZE (32 + PSK_IDENTITY_SIZE)

/* What HKDF's info is made of. */
enum info_form {
	INFO_HKDF_LABEL, /* RFC 8446, 7.1: the output's length, then label and context with their lengths. */
	INFO_LENGTH_LABEL_CONTEXT, /* The output's length is little-endian, and the strings have none. */
	INFO_LABEL_CONTEXT,
	INFO_CONTEXT,
};

/* The context of the second round. */
enum context_form {
	CONTEXT_IDENTITY,
	CONTEXT_HASH_AND_DIGEST, /* "01 DIGEST" */
	CONTEXT_DIGEST,
};

static const struct scheme {
	unsigned int version;
	enum info_form info;
	enum context_form context;
} schemes[PSK_SCHEMES] = {
	[PSK_VERSION_0] = { 0, INFO_HKDF_LABEL, CONTEXT_IDENTITY },
	[PSK_VERSION_0_LIBNVME_1_7] = { 0, INFO_LENGTH_LABEL_CONTEXT, CONTEXT_IDENTITY },
	[PSK_VERSION_1] = { 1, INFO_HKDF_LABEL, CONTEXT_HASH_AND_DIGEST },
	[PSK_VERSION_1_LIBNVME_1_11] = { 1, INFO_LENGTH_LABEL_CONTEXT, CONTEXT_HASH_AND_DIGEST },
	[PSK_VERSION_1_LIBNVME_1_7] = { 1, INFO_LENGTH_LABEL_CONTEXT, CONTEXT_IDENTITY },
	[PSK_VERSION_0_LIBNVME_1_4] = { 0, INFO_LABEL_CONTEXT, CONTEXT_IDENTITY },
	[PSK_VERSION_0_LIBNVME_OLD_OPENSSL] = { 0, INFO_CONTEXT, CONTEXT_IDENTITY },
	[PSK_VERSION_1_LIBNVME_1_11_OLD_OPENSSL] = { 1, INFO_CONTEXT, CONTEXT_DIGEST },
	[PSK_VERSION_1_LIBNVME_1_7_OLD_OPENSSL] = { 1, INFO_CONTEXT, CONTEXT_IDENTITY },
};

/* Returns its length. */
static size_t build_info(char info[INFO_SIZE], enum info_form form, size_t output_length, const char *label,
			 struct iovec context)
{
	int length = 0;

	if (form == INFO_HKDF_LABEL)
		length = snprintf(info, INFO_SIZE, "%c%c%c%s%c", 0, (int)output_length, (int)strlen(label),
				  label, (int)context.iov_len);
	else if (form == INFO_LENGTH_LABEL_CONTEXT)
		length = snprintf(info, INFO_SIZE, "%c%c%s", (int)output_length, 0, label);
	else if (form == INFO_LABEL_CONTEXT)
		length = snprintf(info, INFO_SIZE, "%s", label);
	memcpy(info + length, context.iov_base, context.iov_len);
	return (size_t)length + context.iov_len;
}

/* One round, in a mode of EVP_KDF-HKDF. The output is as long as the hash, and so is the input. */
static bool hkdf(enum nvme_auth_hash hash, int mode, const uint8_t *input, enum info_form form,
		 const char *label, struct iovec context, uint8_t *output)
{
	size_t length = auth_hash_size(hash);
	char info[INFO_SIZE];

	if (context.iov_len > (form == INFO_HKDF_LABEL ? MAX_CONTEXT : PSK_IDENTITY_SIZE))
		return false;

	size_t info_length = build_info(info, form, length, label, context);
	const OSSL_PARAM parameters[] = {
		OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
		OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)auth_hash_name(hash), 0),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)input, length),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, info, info_length),
		OSSL_PARAM_END,
	};
	EVP_KDF *kdf = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_HKDF, NULL);
	EVP_KDF_CTX *state = kdf ? EVP_KDF_CTX_new(kdf) : NULL;
	bool good = state && EVP_KDF_derive(state, output, length, parameters) == 1;

	EVP_KDF_CTX_free(state);
	EVP_KDF_free(kdf);
	return auth_outcome(good);
}

/* What the two rounds share. It is secret. */
struct derivation {
	const struct scheme *scheme;
	enum nvme_auth_hash hash;
	uint8_t retained[PSK_MAX_SIZE];
	char identity[PSK_IDENTITY_SIZE];
	char digest[2 * PSK_MAX_SIZE]; /* In base64. Version 1 ends the identity with it. */
};

/* The first round: the retained key, and the identity. */
static bool derive_identity(struct derivation *state, const struct auth_key *key, enum psk_scheme scheme,
			    const char *hostnqn, const char *subnqn)
{
	const struct iovec parts[] = { auth_text(hostnqn), auth_text(" "), auth_text(subnqn),
				       auth_text(" NVMe-over-Fabrics") };
	enum nvme_auth_hash hash = key->length == 32 ? NVME_AUTH_SHA256 : NVME_AUTH_SHA384;
	struct iovec retained = { state->retained, auth_hash_size(hash) };
	uint8_t digest[AUTH_MAX_HASH_SIZE];

	*state = (struct derivation){ .scheme = &schemes[scheme], .hash = hash };
	memcpy(state->retained, key->bytes, sizeof(state->retained));
	if (key->hash && !hkdf(hash, EVP_KDF_HKDF_MODE_EXTRACT_AND_EXPAND, key->bytes, state->scheme->info,
			       "tls13 HostNQN", auth_text(hostnqn), state->retained))
		return false;
	if (state->scheme->version == 1) {
		if (!auth_hmac(hash, retained, parts, ARRAY_SIZE(parts), digest))
			return false;
		EVP_EncodeBlock((uint8_t *)state->digest, digest, (int)retained.iov_len);
	}
	return snprintf(state->identity, sizeof(state->identity), "NVMe%uR%02u %s %s%s%s",
			state->scheme->version, hash, hostnqn, subnqn, state->digest[0] ? " " : "",
			state->digest) < (int)sizeof(state->identity);
}

/* The second round. */
static bool derive_key(const struct derivation *state, uint8_t *bytes)
{
	char hash_and_digest[16 + sizeof(state->digest)];
	const char *const contexts[] = {
		[CONTEXT_IDENTITY] = state->identity,
		[CONTEXT_HASH_AND_DIGEST] = hash_and_digest,
		[CONTEXT_DIGEST] = state->digest,
	};

	snprintf(hash_and_digest, sizeof(hash_and_digest), "%02u %s", state->hash, state->digest);
	return hkdf(state->hash, EVP_KDF_HKDF_MODE_EXTRACT_AND_EXPAND, state->retained, state->scheme->info,
		    "tls13 nvme-tls-psk", auth_text(contexts[state->scheme->context]), bytes);
}

bool psk_scheme_fits(enum psk_scheme scheme, const char *hostnqn, const char *subnqn)
{
	return scheme != PSK_VERSION_0 ||
	       strlen(IDENTITY_START) + strlen(hostnqn) + strlen(" ") + strlen(subnqn) <= MAX_CONTEXT;
}

bool psk_derive(struct psk *psk, const struct auth_key *key, enum psk_scheme scheme, const char *hostnqn,
		const char *subnqn)
{
	struct derivation state;

	*psk = (struct psk){ 0 };

	bool good = derive_identity(&state, key, scheme, hostnqn, subnqn) && derive_key(&state, psk->bytes);

	psk->hash = state.hash;
	memcpy(psk->identity, state.identity, sizeof(psk->identity));
	explicit_bzero(&state, sizeof(state));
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

/* An unauthenticated peer can ask for this, so it leaves out the other version, and keys whose identity
 * differs. */
bool psk_derive_for(struct psk_candidates *candidates, const struct auth_key *key, const char *identity)
{
	size_t length = strlen(identity);
	struct derivation state;
	struct psk_names names;

	*candidates = (struct psk_candidates){ 0 };
	if (!psk_read_names(identity, &names))
		return false;
	for (enum psk_scheme scheme = 0; scheme < PSK_SCHEMES; scheme++) {
		if (identity[strlen("NVMe")] != (char)('0' + schemes[scheme].version) ||
		    !derive_identity(&state, key, scheme, names.hostnqn, names.subnqn) ||
		    strlen(state.identity) != length || !auth_equal(state.identity, identity, length) ||
		    !derive_key(&state, candidates->bytes[scheme]))
			continue;
		candidates->hash = state.hash;
		candidates->schemes |= 1U << scheme;
	}
	explicit_bzero(&state, sizeof(state));
	return candidates->schemes != 0;
}

bool psk_binder_matches(enum nvme_auth_hash hash, const uint8_t *psk, const uint8_t *transcript_hash,
			const uint8_t *binder)
{
	size_t length = auth_hash_size(hash);
	struct {
		uint8_t empty_hash[PSK_MAX_SIZE];
		uint8_t binder_key[PSK_MAX_SIZE];
		uint8_t finished_key[PSK_MAX_SIZE];
		uint8_t binder[AUTH_MAX_HASH_SIZE];
	} own;
	bool matches = auth_digest(hash, auth_text(""), own.empty_hash) &&
		       hkdf(hash, EVP_KDF_HKDF_MODE_EXTRACT_AND_EXPAND, psk, INFO_HKDF_LABEL,
			    "tls13 ext binder", (struct iovec){ own.empty_hash, length }, own.binder_key) &&
		       hkdf(hash, EVP_KDF_HKDF_MODE_EXPAND_ONLY, own.binder_key, INFO_HKDF_LABEL,
			    "tls13 finished", auth_text(""), own.finished_key) &&
		       auth_hmac(hash, (struct iovec){ own.finished_key, length },
				 &(struct iovec){ (void *)transcript_hash, length }, 1, own.binder) &&
		       auth_equal(own.binder, binder, length);

	explicit_bzero(&own, sizeof(own));
	return matches;
}
