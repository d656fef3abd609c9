/*
 * TLS records from a peer that has the key. After a byte for the role, each is a length and that much
 * content, with its type and padding. What remains after a length of 255 arrives as it is.
 */
#include "fuzz.h"

#include <openssl/evp.h>
#include <openssl/ssl.h>

#include "tcp/tls_record.h"

#define TAG_SIZE 16

/* With the key and the nonce that the receiver expects next. Returns the record's length. */
static size_t seal(const struct tls_direction *in, const uint8_t *content, size_t size, uint8_t *record)
{
	const uint8_t header[] = { SSL3_RT_APPLICATION_DATA, 3, 3, (uint8_t)((size + TAG_SIZE) >> 8),
				   (uint8_t)(size + TAG_SIZE) };
	EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
	uint8_t *body = mempcpy(record, header, sizeof(header));
	uint8_t nonce[TLS_IV_SIZE];
	int length;

	memcpy(nonce, in->iv, sizeof(nonce));
	for (size_t i = 0; i < sizeof(in->sequence); i++)
		nonce[TLS_IV_SIZE - 1 - i] ^= (uint8_t)(in->sequence >> 8 * i);
	require(EVP_CIPHER_CTX_copy(cipher, in->cipher) &&
		EVP_EncryptInit_ex(cipher, NULL, NULL, NULL, nonce) &&
		EVP_EncryptUpdate(cipher, NULL, &length, header, sizeof(header)) &&
		EVP_EncryptUpdate(cipher, body, &length, content, (int)size) &&
		EVP_EncryptFinal_ex(cipher, body, &length) &&
		EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_AEAD_GET_TAG, TAG_SIZE, body + size));
	EVP_CIPHER_CTX_free(cipher);
	return sizeof(header) + size + TAG_SIZE;
}

static void check_record(struct tls_records *records, const uint8_t *content, size_t size)
{
	uint8_t record[UINT8_MAX + TLS_RECORD_OVERHEAD], text[UINT8_MAX];
	struct tcp_input input = { record, seal(&records->in, content, size, record) };
	bool is_between_messages = records->message_received == 0;
	size_t length = tls_records_open(records, &input, text);

	while (size > 0 && content[size - 1] == 0)
		size--;
	if (size > 0 && content[size - 1] == SSL3_RT_APPLICATION_DATA && is_between_messages)
		require(!records->failure && length == size - 1 && memcmp(text, content, length) == 0);
	else
		require(length == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static uint8_t text[TLS_MAX_RECORD];
	struct tls_records records = { 0 };
	size_t at = 1;

	require(tls_records_start(&records, NVME_AUTH_SHA256,
				  size > 0 && data[0] & 1 ? TCP_ROLE_CONTROLLER : TCP_ROLE_HOST));
	for (; !records.failure && at < size && data[at] < MIN(size - at, UINT8_MAX); at += 1U + data[at])
		check_record(&records, data + at + 1, data[at]);
	if (at < size)
		require(tls_records_open(&records, &(struct tcp_input){ data + at + 1, size - at - 1 },
					 text) == 0);
	tls_records_end(&records);
	return 0;
}
