/* Several derivations share an identity, so only the binder tells which of them a host has used. */
#include "auth/client_hello.h"

#include <string.h>

#define TICKET_AGE_SIZE 4

/* Takes bytes from the start of `input`. If there are too few, it takes them all and returns none. */
static struct iovec take(struct iovec *input, size_t size)
{
	struct iovec part = { input->iov_base, size <= input->iov_len ? size : 0 };
	size_t taken = MIN(size, input->iov_len);

	*input = (struct iovec){ (uint8_t *)input->iov_base + taken, input->iov_len - taken };
	return part;
}

/* A big-endian length of `length_size` bytes, and that many bytes. */
static struct iovec take_vector(struct iovec *input, size_t length_size)
{
	struct iovec prefix = take(input, length_size);
	size_t length = 0;

	for (size_t i = 0; i < prefix.iov_len; i++)
		length = length << 8 | ((const uint8_t *)prefix.iov_base)[i];
	return take(input, length);
}

void psk_read_offers(struct psk_offers *offers, const uint8_t *extension, size_t size)
{
	struct iovec input = { (void *)extension, size };
	struct iovec identities = take_vector(&input, 2);

	*offers = (struct psk_offers){ .binders_size = input.iov_len };

	struct iovec binders = take_vector(&input, 2);

	while (identities.iov_len > 0 && offers->count < PSK_MAX_OFFERS) {
		struct iovec identity = take_vector(&identities, 2);
		struct iovec binder = take_vector(&binders, 1);
		struct psk_offer *offer = &offers->offers[offers->count];

		take(&identities, TICKET_AGE_SIZE);
		if (identity.iov_len == 0 || identity.iov_len >= PSK_IDENTITY_SIZE ||
		    memchr(identity.iov_base, '\0', identity.iov_len))
			continue;
		memcpy(offer->identity, identity.iov_base, identity.iov_len);
		memcpy(offer->binder, binder.iov_base, MIN(binder.iov_len, sizeof(offer->binder)));
		offer->binder_length = binder.iov_len;
		offers->count++;
	}
}

int psk_match(const struct psk_candidates *candidates, const struct psk_offers *offers, size_t index,
	      struct iovec hello)
{
	uint8_t transcript_hash[PSK_MAX_SIZE];

	if (offers->binders_size > hello.iov_len ||
	    !auth_digest(candidates->hash, take(&hello, hello.iov_len - offers->binders_size),
			 transcript_hash))
		return -1;
	for (int scheme = 0; scheme < PSK_SCHEMES; scheme++) {
		if ((candidates->schemes & 1U << scheme) &&
		    psk_binder_matches(candidates->hash, candidates->bytes[scheme], transcript_hash,
				       offers->offers[index].binder))
			return scheme;
	}
	return -1;
}

enum psk_scheme psk_choose(const struct psk_candidates *candidates, const struct psk_offers *offers,
			   size_t index, struct iovec hello)
{
	int first = __builtin_ctz(candidates->schemes);
	int scheme = candidates->schemes == 1U << first ? first : psk_match(candidates, offers, index, hello);

	return scheme < 0 ? first : scheme;
}
