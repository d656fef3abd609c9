/* How fast one core encrypts full TLS records with AES-128-GCM, in its cache. scripts/bench runs it. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include <openssl/evp.h>

#include "tcp/tls_record.h"
#include "util/clock.h"
#include "util/text.h"

#define USAGE "usage: cipher CORE MILLISECONDS    prints bytes per second\n"

static bool encrypt_record(EVP_CIPHER_CTX *cipher, uint64_t number)
{
	static _Alignas(CACHE_LINE) uint8_t text[TLS_RECORD_SIZE], record[TLS_RECORD_SIZE];
	const uint64_t nonce[2] = { number };
	int length;

	return EVP_EncryptInit_ex(cipher, NULL, NULL, NULL, (const uint8_t *)nonce) &&
	       EVP_EncryptUpdate(cipher, record, &length, text, sizeof(text)) &&
	       EVP_EncryptFinal_ex(cipher, record, &length);
}

int main(int count, char **arguments)
{
	const uint8_t key[16] = { 1 };
	uint64_t core, milliseconds, records = 0;
	cpu_set_t only;

	if (count != 3 || !text_to_number(arguments[1], CPU_SETSIZE - 1, &core) ||
	    !text_to_number(arguments[2], 60000, &milliseconds)) {
		fputs(USAGE, stderr);
		return EXIT_FAILURE;
	}
	CPU_ZERO(&only);
	CPU_SET(core, &only);
	if (sched_setaffinity(0, sizeof(only), &only) < 0) {
		perror("cipher: cannot use that core");
		return EXIT_FAILURE;
	}

	EVP_CIPHER_CTX *cipher = EVP_CIPHER_CTX_new();
	bool works = cipher && EVP_EncryptInit_ex(cipher, EVP_aes_128_gcm(), NULL, key, NULL);
	uint64_t start = clock_now();

	while (works && (records == 0 || clock_now() < start + milliseconds * MILLISECOND))
		works = encrypt_record(cipher, records++);
	if (works)
		printf("%.0f\n",
		       (double)(records * TLS_RECORD_SIZE) * SECOND / (double)(clock_now() - start));
	else
		fputs("cipher: OpenSSL failed\n", stderr);
	EVP_CIPHER_CTX_free(cipher);
	return works ? EXIT_SUCCESS : EXIT_FAILURE;
}
