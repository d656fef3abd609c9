/* Framing, nonces and key updates. OpenSSL does all the cryptography. Sections are those of RFC 8446. */
#include "tcp/tls_record.h"

#include <errno.h>
#include <string.h>

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <openssl/ssl.h>

#define HEADER_SIZE SSL3_RT_HEADER_LENGTH
#define TAG_SIZE EVP_GCM_TLS_TAG_LEN
#define AES_BLOCK 16
/* A call of the cipher costs more than the copy of a piece below this size. */
#define DIRECT_SIZE (2 * KIB)
/* Each derives keys, which takes microseconds. */
#define MAX_KEY_UPDATES_PER_READ 16

/* Keys */

/* HKDF-Expand-Label without a context (7.1). */
static bool expand(enum nvme_auth_hash hash, const uint8_t *secret, const char *label, uint8_t *output,
		   size_t length)
{
	int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
	const OSSL_PARAM parameters[] = {
		OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
		OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)auth_hash_name(hash), 0),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)secret, auth_hash_size(hash)),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_PREFIX, (char *)"tls13 ", strlen("tls13 ")),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_LABEL, (char *)label, strlen(label)),
		OSSL_PARAM_END,
	};
	EVP_KDF *kdf = EVP_KDF_fetch(NULL, OSSL_KDF_NAME_TLS1_3_KDF, NULL);
	EVP_KDF_CTX *context = kdf ? EVP_KDF_CTX_new(kdf) : NULL;
	bool good = context && EVP_KDF_derive(context, output, length, parameters) == 1;

	EVP_KDF_CTX_free(context);
	EVP_KDF_free(kdf);
	return good;
}

/* 7.3 */
static bool derive_keys(const struct tls_records *records, struct tls_direction *direction)
{
	const EVP_CIPHER *cipher = records->hash == NVME_AUTH_SHA256 ? EVP_aes_128_gcm() : EVP_aes_256_gcm();
	uint8_t key[EVP_MAX_KEY_LENGTH];
	size_t key_size = (size_t)EVP_CIPHER_get_key_length(cipher);
	bool good =
		expand(records->hash, direction->secret, "key", key, key_size) &&
		expand(records->hash, direction->secret, "iv", direction->iv, TLS_IV_SIZE) &&
		EVP_CipherInit_ex2(direction->cipher, cipher, key, NULL, direction == &records->out, NULL);

	explicit_bzero(key, sizeof(key));
	direction->sequence = 0;
	return good;
}

/* 7.2 */
static bool update_keys(const struct tls_records *records, struct tls_direction *direction)
{
	uint8_t next[AUTH_MAX_HASH_SIZE] = { 0 };
	bool good =
		expand(records->hash, direction->secret, "traffic upd", next, auth_hash_size(records->hash));

	memcpy(direction->secret, next, sizeof(next));
	explicit_bzero(next, sizeof(next));
	return good && derive_keys(records, direction);
}

bool tls_records_start(struct tls_records *records, enum nvme_auth_hash hash, enum tcp_role role)
{
	records->hash = hash;
	records->role = role;
	records->in.cipher = EVP_CIPHER_CTX_new();
	records->out.cipher = EVP_CIPHER_CTX_new();
	return auth_outcome(records->in.cipher && records->out.cipher && derive_keys(records, &records->in) &&
			    derive_keys(records, &records->out));
}

void tls_records_end(struct tls_records *records)
{
	EVP_CIPHER_CTX_free(records->in.cipher);
	EVP_CIPHER_CTX_free(records->out.cipher);
	explicit_bzero(records, sizeof(*records));
}

/* The cipher */

/* Takes the next nonce (5.3). The header is the additional data. */
static bool begin_record(struct tls_direction *direction, const uint8_t *header)
{
	uint64_t sequence = direction->sequence++;
	uint8_t nonce[TLS_IV_SIZE];
	int length;

	memcpy(nonce, direction->iv, sizeof(nonce));
	for (size_t i = 0; i < sizeof(sequence); i++)
		nonce[TLS_IV_SIZE - 1 - i] ^= (uint8_t)(sequence >> 8 * i);
	return EVP_CipherInit_ex2(direction->cipher, NULL, NULL, nonce, -1, NULL) &&
	       EVP_CipherUpdate(direction->cipher, NULL, &length, header, HEADER_SIZE);
}

static bool run_cipher(const struct tls_direction *direction, uint8_t *target, const uint8_t *source,
		       size_t size)
{
	int length;

	return size == 0 || EVP_CipherUpdate(direction->cipher, target, &length, source, (int)size);
}

/* Sending */

/*
 * Large pieces go through the cipher from where they are, in whole blocks. The bytes between them are put
 * side by side in the record, and encrypted there.
 */
static bool seal(struct tls_direction *out, uint8_t type, struct iov_cursor *content, size_t size,
		 uint8_t *record)
{
	size_t length = size + 1 + TAG_SIZE;
	uint8_t *body = record + HEADER_SIZE;
	OSSL_PARAM tag[] = { OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, body + size + 1, TAG_SIZE),
			     OSSL_PARAM_END };
	size_t encrypted = 0;
	int unused;

	memcpy(record, (uint8_t[]){ SSL3_RT_APPLICATION_DATA, 3, 3, (uint8_t)(length >> 8), (uint8_t)length },
	       HEADER_SIZE);
	if (!begin_record(out, record))
		return false;
	for (size_t at = 0; at < size;) {
		struct iovec piece = iov_next(content, size - at);
		const uint8_t *source = piece.iov_base;
		size_t end = at + piece.iov_len;

		if (piece.iov_len >= DIRECT_SIZE) {
			size_t first = ROUND_UP(at, AES_BLOCK);
			size_t last = end - end % AES_BLOCK;

			memcpy(body + at, source, first - at);
			if (!run_cipher(out, body + encrypted, body + encrypted, first - encrypted) ||
			    !run_cipher(out, body + first, source + (first - at), last - first))
				return false;
			source += last - at;
			at = encrypted = last;
		}
		memcpy(body + at, source, end - at);
		at = end;
	}
	body[size] = type;
	return run_cipher(out, body + encrypted, body + encrypted, size + 1 - encrypted) &&
	       EVP_CipherFinal_ex(out->cipher, body, &unused) && EVP_CIPHER_CTX_get_params(out->cipher, tag);
}

/* 4.6.3 */
static bool answer_key_update(struct tls_records *records, uint8_t *record)
{
	uint8_t message[] = { SSL3_MT_KEY_UPDATE, 0, 0, 1, SSL_KEY_UPDATE_NOT_REQUESTED };
	struct iov_cursor content = { &(struct iovec){ message, sizeof(message) }, 0 };

	records->owes_key_update = false;
	return seal(&records->out, SSL3_RT_HANDSHAKE, &content, sizeof(message), record) &&
	       update_keys(records, &records->out);
}

ssize_t tls_records_seal(struct tls_records *records, const struct iovec *iov, size_t length, uint8_t *target)
{
	struct iov_cursor content = { iov, 0 };
	size_t total = 0;
	bool good = true;

	if (unlikely(records->owes_key_update)) {
		good = answer_key_update(records, target);
		total = TLS_KEY_UPDATE_SIZE;
	}
	for (size_t size; good && length > 0; length -= size, total += size + TLS_RECORD_OVERHEAD) {
		size = MIN(length, TLS_RECORD_SIZE);
		good = seal(&records->out, SSL3_RT_APPLICATION_DATA, &content, size, target + total);
	}
	return auth_outcome(good) ? (ssize_t)total : -EBADMSG;
}

/* Receiving */

static bool take_key_update(struct tls_records *records, uint8_t request)
{
	records->owes_key_update |= request == SSL_KEY_UPDATE_REQUESTED;
	return request <= SSL_KEY_UPDATE_REQUESTED && ++records->key_updates <= MAX_KEY_UPDATES_PER_READ &&
	       update_keys(records, &records->in);
}

/* A host skips tickets. A key update ends its record (5.1). No other message may come (4.6). */
static bool take_handshake(struct tls_records *records, const uint8_t *content, size_t size)
{
	uint8_t *header = records->message_header;
	const uint32_t header_size = sizeof(records->message_header);

	for (size_t i = 0; i < size; i++) {
		if (records->message_received < header_size)
			header[records->message_received] = content[i];
		if (++records->message_received < header_size)
			continue;

		uint32_t length = (uint32_t)header[1] << 16 | (uint32_t)header[2] << 8 | header[3];
		bool is_update = header[0] == SSL3_MT_KEY_UPDATE && length == 1;

		if (!is_update && (header[0] != SSL3_MT_NEWSESSION_TICKET || records->role != TCP_ROLE_HOST))
			return false;
		if (records->message_received < header_size + length)
			continue;
		records->message_received = 0;
		if (is_update)
			return i == size - 1 && take_key_update(records, content[i]);
	}
	return size > 0;
}

/* Returns 0, or the failure. After user_canceled comes close_notify (6.1). */
static int take_other_content(struct tls_records *records, uint8_t type, const uint8_t *content, size_t size)
{
	if (type == SSL3_RT_HANDSHAKE)
		return take_handshake(records, content, size) ? 0 : -EBADMSG;
	if (type != SSL3_RT_ALERT || size != 2 || records->message_received)
		return -EBADMSG;
	if (content[1] == SSL_AD_CLOSE_NOTIFY)
		return -EPIPE;
	return content[1] == SSL_AD_USER_CANCELLED ? 0 : -EBADMSG;
}

/* `size` is that of the content, its type and the padding. Returns the length of the data. */
static size_t open_record(struct tls_records *records, const uint8_t *record, size_t size, uint8_t *text)
{
	const uint8_t *body = record + HEADER_SIZE;
	const OSSL_PARAM tag[] = {
		OSSL_PARAM_octet_string(OSSL_CIPHER_PARAM_AEAD_TAG, (void *)(body + size), TAG_SIZE),
		OSSL_PARAM_END,
	};
	struct tls_direction *in = &records->in;
	int unused;

	if (unlikely(!begin_record(in, record) || !run_cipher(in, text, body, size) ||
		     !EVP_CIPHER_CTX_set_params(in->cipher, tag) ||
		     EVP_CipherFinal_ex(in->cipher, text, &unused) != 1)) {
		records->failure = -EBADMSG;
		return 0;
	}
	for (size--; size > 0 && text[size] == 0;)
		size--;
	if (likely(text[size] == SSL3_RT_APPLICATION_DATA && !records->message_received))
		return size;
	records->failure = take_other_content(records, text[size], text, size);
	return 0;
}

size_t tls_records_open(struct tls_records *records, struct tcp_input *input, uint8_t *text)
{
	size_t total = 0;

	records->key_updates = 0;
	while (!records->failure && input->length >= HEADER_SIZE) {
		const uint8_t *record = input->next;
		size_t whole = HEADER_SIZE + ((size_t)record[3] << 8 | record[4]);

		if (unlikely(record[0] != SSL3_RT_APPLICATION_DATA || whole < TLS_RECORD_OVERHEAD ||
			     whole > TLS_MAX_RECORD)) {
			records->failure = -EBADMSG;
		} else if (whole <= input->length) {
			total += open_record(records, record, whole - HEADER_SIZE - TAG_SIZE, text + total);
			*input = (struct tcp_input){ record + whole, input->length - whole };
		} else {
			break;
		}
	}
	auth_outcome(records->failure != -EBADMSG);
	return total;
}
