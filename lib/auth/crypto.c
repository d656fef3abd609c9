/* Hashes, HMAC and Diffie-Hellman through OpenSSL's EVP interface. */
#include "auth/crypto.h"

#include <errno.h>
#include <string.h>

#include <openssl/core_names.h>
#include <openssl/dh.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

struct algorithm {
	const char *name; /* OpenSSL knows it by the same. */
	size_t size;
	int exponent_bits; /* RFC 7919, appendix A. */
};

static const struct algorithm hashes[] = {
	[NVME_AUTH_SHA256] = { "sha256", 32, 0 },
	[NVME_AUTH_SHA384] = { "sha384", 48, 0 },
	[NVME_AUTH_SHA512] = { "sha512", 64, 0 },
};

static const struct algorithm groups[] = {
	[NVME_AUTH_GROUP_NULL] = { "null", 0, 0 },	   [NVME_AUTH_FFDHE2048] = { "ffdhe2048", 256, 256 },
	[NVME_AUTH_FFDHE3072] = { "ffdhe3072", 384, 320 }, [NVME_AUTH_FFDHE4096] = { "ffdhe4096", 512, 384 },
	[NVME_AUTH_FFDHE6144] = { "ffdhe6144", 768, 448 }, [NVME_AUTH_FFDHE8192] = { "ffdhe8192", 1024, 512 },
};

size_t auth_hash_size(unsigned int hash)
{
	return hash < ARRAY_SIZE(hashes) ? hashes[hash].size : 0;
}

size_t auth_group_size(unsigned int group)
{
	return group < ARRAY_SIZE(groups) ? groups[group].size : 0;
}

const char *auth_hash_name(enum nvme_auth_hash hash)
{
	return hashes[hash].name;
}

const char *auth_group_name(enum nvme_auth_group group)
{
	return groups[group].name;
}

static bool parse_list(const char *list, const struct algorithm *known, size_t count, unsigned int *set)
{
	do {
		size_t length = strcspn(list, ",");
		size_t id = 0;

		while (id < count && !(known[id].name && strlen(known[id].name) == length &&
				       strncasecmp(known[id].name, list, length) == 0))
			id++;
		if (id == count)
			return false;
		*set |= 1U << id;
		list += length;
	} while (*list++);
	return true;
}

int auth_parse_hashes(const char *list, unsigned int *set, struct error *error)
{
	if (parse_list(list, hashes, ARRAY_SIZE(hashes), set))
		return 0;
	return error_set(error, -EINVAL, "dhchap_digests must be some of sha256,sha384,sha512");
}

int auth_parse_groups(const char *list, unsigned int *set, struct error *error)
{
	if (parse_list(list, groups, ARRAY_SIZE(groups), set))
		return 0;
	return error_set(
		error, -EINVAL,
		"dhchap_dhgroups must be some of null,ffdhe2048,ffdhe3072,ffdhe4096,ffdhe6144,ffdhe8192");
}

bool auth_outcome(bool succeeded)
{
	if (!succeeded)
		ERR_clear_error();
	return succeeded;
}

bool auth_random(void *bytes, size_t length)
{
	return auth_outcome(RAND_bytes(bytes, (int)length) == 1);
}

bool auth_equal(const void *a, const void *b, size_t length)
{
	return CRYPTO_memcmp(a, b, length) == 0;
}

struct iovec auth_text(const char *text)
{
	return (struct iovec){ (void *)text, strlen(text) };
}

bool auth_digest(enum nvme_auth_hash hash, struct iovec data, uint8_t *result)
{
	return auth_outcome(
		EVP_Q_digest(NULL, hashes[hash].name, NULL, data.iov_base, data.iov_len, result, NULL));
}

bool auth_hmac(enum nvme_auth_hash hash, struct iovec key, const struct iovec *parts, size_t count,
	       uint8_t *result)
{
	const OSSL_PARAM parameters[] = {
		OSSL_PARAM_construct_utf8_string(OSSL_MAC_PARAM_DIGEST, (char *)hashes[hash].name, 0),
		OSSL_PARAM_END,
	};
	EVP_MAC *mac = EVP_MAC_fetch(NULL, OSSL_MAC_NAME_HMAC, NULL);
	EVP_MAC_CTX *context = mac ? EVP_MAC_CTX_new(mac) : NULL;
	bool good = context && EVP_MAC_init(context, key.iov_base, key.iov_len, parameters) == 1;
	size_t length;

	for (size_t i = 0; good && i < count; i++)
		good = EVP_MAC_update(context, parts[i].iov_base, parts[i].iov_len) == 1;
	good = good && EVP_MAC_final(context, result, &length, hashes[hash].size) == 1;
	EVP_MAC_CTX_free(context);
	EVP_MAC_free(mac);
	return auth_outcome(good);
}

struct auth_exchange *auth_exchange_begin(enum nvme_auth_group group, uint8_t *public_value)
{
	int exponent_bits = groups[group].exponent_bits;
	const OSSL_PARAM parameters[] = {
		OSSL_PARAM_construct_utf8_string(OSSL_PKEY_PARAM_GROUP_NAME, (char *)groups[group].name, 0),
		OSSL_PARAM_construct_int(OSSL_PKEY_PARAM_DH_PRIV_LEN, &exponent_bits),
		OSSL_PARAM_END,
	};
	EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "DH", NULL);
	EVP_PKEY *key = NULL;
	size_t length = 0;
	bool good = context && EVP_PKEY_keygen_init(context) == 1 &&
		    EVP_PKEY_CTX_set_params(context, parameters) == 1 &&
		    EVP_PKEY_generate(context, &key) == 1 &&
		    EVP_PKEY_get_octet_string_param(key, OSSL_PKEY_PARAM_ENCODED_PUBLIC_KEY, public_value,
						    groups[group].size, &length) == 1 &&
		    length == groups[group].size;

	EVP_PKEY_CTX_free(context);
	if (auth_outcome(good))
		return (struct auth_exchange *)key;
	EVP_PKEY_free(key);
	return NULL;
}

/*
 * With a safe prime and a secret that is used once, a value from 2 to p - 2 is all that must be checked (RFC
 * 7919, 5.1). OpenSSL's full check would cost ten times as much as the exchange.
 */
static EVP_PKEY *read_peer(const EVP_PKEY *own, struct iovec value)
{
	uint8_t padded[AUTH_MAX_GROUP_SIZE] = { 0 };
	size_t size = (size_t)EVP_PKEY_get_size(own);

	if (value.iov_len > size)
		return NULL;
	memcpy(padded + size - value.iov_len, value.iov_base, value.iov_len);

	EVP_PKEY *peer = EVP_PKEY_new();
	bool good = peer && EVP_PKEY_copy_parameters(peer, own) == 1 &&
		    EVP_PKEY_set1_encoded_public_key(peer, padded, size) == 1;
	EVP_PKEY_CTX *context = good ? EVP_PKEY_CTX_new_from_pkey(NULL, peer, NULL) : NULL;

	good = context && EVP_PKEY_public_check_quick(context) == 1;
	EVP_PKEY_CTX_free(context);
	if (good)
		return peer;
	EVP_PKEY_free(peer);
	return NULL;
}

bool auth_exchange_finish(struct auth_exchange *exchange, struct iovec peer_value, enum nvme_auth_hash hash,
			  uint8_t *session_key)
{
	EVP_PKEY *own = (EVP_PKEY *)exchange;
	EVP_PKEY *peer = read_peer(own, peer_value);
	EVP_PKEY_CTX *context = peer ? EVP_PKEY_CTX_new_from_pkey(NULL, own, NULL) : NULL;
	uint8_t secret[AUTH_MAX_GROUP_SIZE];
	size_t length = sizeof(secret);

	/* Leading zeros are hashed too. Without the padding, one exchange in 256 would fail. */
	bool good = context && EVP_PKEY_derive_init(context) == 1 &&
		    EVP_PKEY_CTX_set_dh_pad(context, 1) == 1 &&
		    EVP_PKEY_derive_set_peer_ex(context, peer, 0) == 1 &&
		    EVP_PKEY_derive(context, secret, &length) == 1 &&
		    EVP_Q_digest(NULL, hashes[hash].name, NULL, secret, length, session_key, NULL) == 1;

	explicit_bzero(secret, sizeof(secret));
	EVP_PKEY_CTX_free(context);
	EVP_PKEY_free(peer);
	return auth_outcome(good);
}

void auth_exchange_free(struct auth_exchange *exchange)
{
	EVP_PKEY_free((EVP_PKEY *)exchange);
}
