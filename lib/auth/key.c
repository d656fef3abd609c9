/* A key's text: a prefix, the hash that transforms it, and base64 of its bytes and their CRC-32. */
#include "auth/key.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include <isa-l/crc.h>
#include <openssl/evp.h>

#define BASE64_SIZE(bytes) (DIV_ROUND_UP(bytes, 3) * 4)
#define MAX_PACKED (AUTH_MAX_HASH_SIZE + sizeof(le32))
#define WHITE_SPACE " \t\r\n"

const char *auth_key_prefix(enum auth_key_type type)
{
	return type == AUTH_KEY_TLS ? "NVMeTLSkey-1" : "DHHC-1";
}

void auth_key_wipe(struct auth_key *key)
{
	explicit_bzero(key, sizeof(*key));
}

static int check_shape(enum auth_key_type type, unsigned int hash, size_t length, struct error *error)
{
	bool is_tls = type == AUTH_KEY_TLS;

	if (hash > (is_tls ? NVME_AUTH_SHA384 : NVME_AUTH_SHA512))
		return error_set(error, -EINVAL, "the hash of a %s key is one of 0 to %d",
				 auth_key_prefix(type), is_tls ? NVME_AUTH_SHA384 : NVME_AUTH_SHA512);
	if (length != 32 && length != 48 && (is_tls || length != 64))
		return error_set(error, -EINVAL, "a %s key has %s bytes", auth_key_prefix(type),
				 is_tls ? "32 or 48" : "32, 48 or 64");
	if (is_tls && hash && length != auth_hash_size(hash))
		return error_set(error, -EINVAL, "a %s key with hash %u has %zu bytes", auth_key_prefix(type),
				 hash, auth_hash_size(hash));
	return 0;
}

void auth_key_format(const struct auth_key *key, char text[SECRET_SIZE])
{
	le32 crc = to_le32(crc32_gzip_refl(0, key->bytes, key->length));
	uint8_t packed[MAX_PACKED];
	int length = snprintf(text, SECRET_SIZE, "%s:%02u:", auth_key_prefix(key->type), key->hash);

	memcpy(packed, key->bytes, key->length);
	memcpy(packed + key->length, &crc, sizeof(crc));
	length += EVP_EncodeBlock((uint8_t *)text + length, packed, (int)(key->length + sizeof(crc)));
	memcpy(text + length, ":", sizeof(":"));
	explicit_bzero(packed, sizeof(packed));
}

static enum auth_key_type read_type(const char *text)
{
	for (enum auth_key_type type = AUTH_KEY_DHCHAP; type <= AUTH_KEY_TLS; type++) {
		size_t length = strlen(auth_key_prefix(type));

		if (strncmp(text, auth_key_prefix(type), length) == 0 && text[length] == ':')
			return type;
	}
	return AUTH_KEY_NONE;
}

/* Writing the key again checks the CRC, the alphabet and the padding at once. */
static int decode(struct auth_key *key, const char *text, const char *encoded, struct error *error)
{
	size_t length = strcspn(encoded, ":");
	uint8_t packed[BASE64_SIZE(MAX_PACKED)] = { 0 };
	char again[SECRET_SIZE];

	for (size_t size = 32; size <= AUTH_MAX_HASH_SIZE; size += 16) {
		if (length == BASE64_SIZE(size + sizeof(le32)))
			key->length = size;
	}
	if (check_shape(key->type, key->hash, key->length, error) < 0)
		return error->code;
	EVP_DecodeBlock(packed, (const uint8_t *)encoded, (int)length);
	memcpy(key->bytes, packed, key->length);
	auth_key_format(key, again);

	const char *end = encoded + length + 1;
	bool intact = auth_equal(text, again, (size_t)(end - text)) && !end[strspn(end, WHITE_SPACE)];

	explicit_bzero(packed, sizeof(packed));
	explicit_bzero(again, sizeof(again));
	if (intact)
		return 0;
	return error_set(error, -EINVAL,
			 "the key is damaged: its checksum is wrong, or it does not end at its last colon");
}

int auth_key_parse(struct auth_key *key, const char *text, enum auth_key_type wanted, struct error *error)
{
	enum auth_key_type type = read_type(text);

	*key = (struct auth_key){ 0 };
	if (!type)
		return error_set(error, -EINVAL,
				 "it is no key: one begins with %s; heddlectl gen-key makes one",
				 wanted ? auth_key_prefix(wanted) : "DHHC-1 or NVMeTLSkey-1");
	if (wanted && type != wanted)
		return error_set(error, -EINVAL, "it is a %s key, but a %s key is needed",
				 auth_key_prefix(type), auth_key_prefix(wanted));

	const char *hash = text + strlen(auth_key_prefix(type)) + 1;

	if (hash[0] != '0' || hash[1] < '0' || hash[1] > '9' || hash[2] != ':')
		return error_set(error, -EINVAL,
				 "the key is damaged: two digits must follow %s:", auth_key_prefix(type));
	key->type = type;
	key->hash = hash[1] - '0';
	if (decode(key, text, hash + 3, error) == 0)
		return 0;
	auth_key_wipe(key);
	return error->code;
}

int auth_key_generate(struct auth_key *key, enum auth_key_type type, unsigned int hash, size_t length,
		      struct error *error)
{
	if (length == 0)
		length = MAX(auth_hash_size(hash), 32);
	if (check_shape(type, hash, length, error) < 0)
		return error->code;
	/* As nvme-cli has it: implementations differ in how they transform a key of another length. */
	if (hash && length != auth_hash_size(hash))
		return error_set(error, -EINVAL, "a key with hash %u has %zu bytes", hash,
				 auth_hash_size(hash));
	*key = (struct auth_key){ .type = type, .hash = hash, .length = length };
	return auth_random(key->bytes, length) ? 0 : error_set(error, -EIO, "OpenSSL has no random bytes");
}
